"""QUIT, TERM and INT, and the options that change TERM."""

import contextlib
import os
import signal

import psutil
import pytest

from support import Pool, alive, holds_for, until


def busy_pool(site, *options, settings="{}"):
    """Two workers: one in a job, and one whose leaving shows that a stop has been heard."""
    site.config(f"default: 2\nsettings: {settings}")
    pool = site.start(*options)
    return pool, site.hold("job")


def assert_job_finishes(site, pool, worker):
    site.push("note", "too late")
    holds_for(0.4, lambda: alive(worker))
    site.open("job")
    site.await_event("end", "job")
    assert pool.wait() == 0
    until(lambda: not site.processes())
    assert [job["args"] for job in site.waiting()] == [["too late"]]
    assert site.redis.get("resque:stat:processed") == b"1"


def assert_job_goes_back(site, pool):
    assert pool.wait() == 0
    assert [job["args"] for job in site.waiting()] == [["job"]]
    assert not site.events("end")
    assert not site.failures()
    assert not site.processes()


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("number", "options"),
    [(signal.SIGQUIT, []), (signal.SIGTERM, ["--term-graceful-wait"])],
)
def test_quit_waits_for_the_job_however_long(site, number, options):
    pool, worker = busy_pool(site, *options, settings="{shutdown_timeout: 0.05s}")
    pool.signal(number)
    pool.await_workers(1)
    assert site.pid() == pool.pid
    assert_job_finishes(site, pool, worker)
    assert site.pid() is None


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGINT, []), (signal.SIGTERM, ["--term-graceful"])]
)
def test_int_ends_the_manager_at_once_and_the_job_still_finishes(site, number, options):
    pool, worker = busy_pool(site, *options, settings="{shutdown_timeout: 0.05s}")
    idle = (pool.workers() - {worker}).pop()
    pool.signal(number)
    assert pool.wait() == 0
    assert site.pid() is None
    until(lambda: not alive(idle))
    assert_job_finishes(site, pool, worker)


def test_term_lets_a_job_finish_in_time_even_when_repeated(site):
    pool, worker = busy_pool(site)
    pool.signal(signal.SIGTERM)
    pool.await_workers(1)
    pool.signal(signal.SIGTERM)
    assert_job_finishes(site, pool, worker)


def test_term_to_every_process_is_as_term_to_the_manager(site):
    pool, worker = busy_pool(site)
    for process in site.processes():
        with contextlib.suppress(psutil.NoSuchProcess):  # the idle worker may have left already
            process.terminate()
    pool.await_workers(1)
    assert_job_finishes(site, pool, worker)


def test_term_puts_the_job_back_at_its_deadline(site):
    pool, _ = busy_pool(site, settings="{shutdown_timeout: 0.2s}")
    pool.signal(signal.SIGTERM)
    assert_job_goes_back(site, pool)


def test_term_immediate_does_not_wait(site):
    pool, _ = busy_pool(site, "--term-immediate", settings="{shutdown_timeout: 1h}")
    pool.signal(signal.SIGTERM)
    assert_job_goes_back(site, pool)


@pytest.mark.matrix
@pytest.mark.parametrize(("number", "timeout"), [(signal.SIGTERM, "0.2s"), (signal.SIGINT, "1h")])
def test_a_second_signal_cuts_a_quit_short(site, number, timeout):
    pool, _ = busy_pool(site, settings=f"{{shutdown_timeout: {timeout}}}")
    pool.signal(signal.SIGQUIT)
    pool.await_workers(1)
    pool.signal(number)
    assert_job_goes_back(site, pool)


DAWDLER = """
    def dawdle():
        record("forked")
        while not is_open("handlers"):
            time.sleep(0.01)

    os.register_at_fork(after_in_child=dawdle)
"""


def test_a_signal_to_a_fresh_fork_waits_for_its_own_handlers(site):
    site.app(DAWDLER)
    site.push("note")
    pool = site.spawn()
    site.await_event("forked", count=2)
    forks = {event["pid"] for event in site.events("forked")}
    for pid in forks:
        os.kill(pid, signal.SIGQUIT)
    site.open("handlers")
    assert site.await_event("note")["pid"] in pool.workers() - forks


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT, signal.SIGINT])
def test_a_stop_between_the_fork_and_the_handlers_claims_no_job(site, number):
    site.app(DAWDLER)
    site.push("note")
    pool = site.spawn()
    site.await_event("forked", count=2)  # the housekeeper and the worker
    pool.signal(number)
    site.await_log("stopping")
    site.open("handlers")
    assert pool.wait() == 0
    until(lambda: not site.processes())
    assert len(site.waiting()) == 1
    assert not site.events("note")


@pytest.mark.parametrize("number", [signal.SIGQUIT, signal.SIGTERM])
def test_a_worker_that_is_told_to_stop_finishes_and_is_replaced(site, number):
    pool = site.start()
    worker = site.hold("job")
    os.kill(worker, number)
    site.push("note")
    holds_for(0.2, lambda: not site.events("note"))
    site.open("job")
    assert site.await_event("note")["pid"] != worker
    assert site.values("start") == site.values("end") == ["job"]
    pool.await_workers(1, other_than={worker})


def test_after_the_manager_is_killed_workers_finish_and_a_new_one_starts(site):
    site.config("default: 1\nother: 2")
    first = site.start()
    worker, old = site.hold("job"), first.workers() | {first.housekeeper()}
    first.signal(signal.SIGKILL)
    first.wait()
    second = site.start()

    site.push("note", "waits for the slot")
    site.push("note", "runs at once", queue="other")
    assert site.await_event("note", "runs at once")["pid"] in second.workers()
    holds_for(0.2, lambda: len(site.events("note")) == 1)
    site.open("job")
    assert site.await_event("note", "waits for the slot")["pid"] != worker
    until(lambda: not any(map(alive, old)))
    assert site.values("start") == ["job"]


def test_workers_take_no_job_and_leave_when_manager_and_housekeeper_are_both_killed(site):
    site.config("default: 4")
    pool = site.start()
    pool.await_workers(4, "Waiting")
    busy = site.hold("job")
    pool.signal(signal.SIGSTOP)
    Pool(pool.housekeeper()).signal(signal.SIGKILL)
    pool.signal(signal.SIGKILL)
    until(lambda: [process.pid for process in site.processes()] == [busy])
    site.push("note")
    site.open("job")
    until(lambda: not site.processes())
    assert (site.values("end"), len(site.waiting())) == (["job"], 1)
