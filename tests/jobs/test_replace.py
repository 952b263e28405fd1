"""`replace=True`: at most one job of an id runs, and one waits."""

import os
import signal

import pytest

from support import holds_for
from support.records import assert_cancelled, assert_nothing_is_left

JOBS = """
    @app.job(keep_result=600, retries=3, backoff=[0])
    def step(gate, fails=False):
        hold(gate)
        if fails:
            raise ValueError(gate)
        return gate

    @app.job
    def page(number):
        record("start", number)
        if number < 5:
            page.options(id="pages", replace=True).enqueue(number + 1)
        time.sleep(0.03)
        record("end", number)
"""


def test_it_needs_an_id(define):
    job = define().note.options(replace=True)
    for enqueue in (job.enqueue, lambda: job.enqueue_many([()])):
        with pytest.raises(ValueError, match="needs an id"):
            enqueue()


def test_it_reschedules_and_debounces(site, define):
    jobs = define(JOBS)
    step = jobs.step.options(id="x", replace=True)
    handles = [step.options(delay=delay).enqueue(n) for n, delay in enumerate([0, 600, 60, 0, 0])]
    assert all(handles)
    for handle in handles[:-1]:
        assert_cancelled(handle)
    assert jobs.app.find("x") == handles[-1]
    notes = jobs.note.options(replace=True, delay=0)
    assert notes.enqueue_many(((n,) for n in range(120)), id=lambda n: f"note:{n % 2}") == 120
    assert [job["args"] for job in site.waiting()] == [[4], [118], [119]]
    site.open(4)
    site.run("--burst")
    assert (site.values("start"), site.values("note")) == ([4], [118, 119])
    assert_nothing_is_left(site)


@pytest.mark.matrix
@pytest.mark.parametrize("ending", ["succeeds", "raises", "is killed", "is cancelled"])
def test_the_last_starts_after_a_running_job_and_in_place_of_its_retry(site, define, ending):
    jobs = define(JOBS)
    site.config("default: 2")
    site.start()
    step = jobs.step.options(id="x", replace=True)
    first = step.enqueue("a", ending == "raises")
    pid = site.await_event("start", "a")["pid"]
    second, third = step.enqueue("b"), step.enqueue("c")
    assert_cancelled(second)
    left_out = step.options(replace=False).enqueue("d")
    assert (left_out.enqueued, left_out.run) == (False, third.run)
    site.open("c")
    holds_for(0.2, lambda: third.status().state == "waiting")

    if ending == "is killed":
        os.kill(pid, signal.SIGKILL)
    elif ending == "is cancelled":
        assert first.cancel()
    else:
        site.open("a")
    assert third.result(30) == "c"
    assert first.status().state == ("succeeded" if ending == "succeeds" else "cancelled")
    assert (site.values("start"), jobs.app.find("x")) == (["a", "c"], third)
    assert_nothing_is_left(site)


def test_a_successor_keeps_its_delay_and_can_be_cancelled(site, define):
    jobs = define(JOBS)
    site.start()
    step = jobs.step.options(id="x", replace=True)
    first = step.enqueue("a")
    site.await_event("start", "a")
    second = step.enqueue("b")
    assert jobs.app.find("x").cancel()
    assert_cancelled(second)
    third = step.options(delay=600).enqueue("c")
    site.open("a")
    first.result(30)
    assert third.status().state == "scheduled"
    assert third.cancel()
    assert_nothing_is_left(site)


def test_a_job_enqueues_its_own_next_page(site, define):
    jobs = define(JOBS)
    site.config("default: 2")
    jobs.page.options(id="pages").enqueue(1)
    site.start()
    site.await_event("end", 5)
    order = [(event["value"], event["kind"]) for event in site.events()]
    assert order == [(n, kind) for n in range(1, 6) for kind in ("start", "end")]
    assert_nothing_is_left(site)
