"""`handle.cancel()`, for each kind of job in each state."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobpool
from jobpool.queue import cleanup
from support import until
from support.records import assert_cancelled, assert_nothing_is_left, own_keys

JOBS = """
    import asyncio, signal

    @app.job(retries=3)
    def plain(gate):
        try:
            hold(gate)
        except jobpool.JobCancelled:
            record("cancelled", gate)
            raise

    kept = app.job(name="kept", retries=3, keep_result=600)(plain)

    @app.job(retries=3, keep_result=600)
    async def waits(gate):
        record("start", gate)
        while not is_open(gate):
            await asyncio.sleep(0.05)
        return gate

    @app.job(retries=3, keep_result=600)
    def stuck(gate):
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        hold(gate)

    @app.on_failure
    def page(job, failure):
        record("failure")
"""
KINDS = {
    "plain": lambda jobs: jobs.plain.options(),
    "unique": lambda jobs: jobs.plain.options(id="x"),
    "recorded": lambda jobs: jobs.kept.options(),
}


@pytest.mark.parametrize("delay", [0, 600])
def test_a_job_that_has_not_begun_is_taken_out(site, define, delay):
    jobs = define(JOBS)
    for kind in KINDS.values():
        job = kind(jobs).options(delay=delay)
        handle = job.enqueue("a")
        assert jobs.app.find(handle.id).cancel()
        assert not handle.cancel()
        assert (again := job.enqueue("a"))
        assert asyncio.run(again.acancel())
    assert_cancelled(handle)
    assert_nothing_is_left(site)


def test_a_job_in_the_middle_of_many_never_runs(site, define):
    jobs = define(JOBS)
    jobs.note.enqueue_many([()] * 600)
    handles = {name: kind(jobs).enqueue("a") for name, kind in KINDS.items()}
    handles |= {n: jobs.kept.enqueue("a") for n in range(450)}  # more than two claims may drop
    jobs.note.enqueue_many([()] * 600)
    for name, handle in handles.items():
        site.redis.config_resetstat()
        assert handle.cancel()
        assert name == "plain" or site.redis.info("commandstats")["cmdstat_evalsha"]["calls"] == 1
        assert not handle.cancel()
    assert_cancelled(handle)
    assert jobs.note.options(id="x").enqueue()
    site.run("--burst")
    assert (len(site.events("note")), site.events("start")) == (1201, [])
    assert_nothing_is_left(site)


def test_the_mark_of_a_job_in_a_deleted_queue_is_forgotten(site, define, monkeypatch):
    jobs = define(JOBS)
    jobs.note.enqueue_many([()] * 600)
    handle = jobs.kept.enqueue("a")
    jobs.note.enqueue_many([()] * 600)
    assert handle.cancel()
    monkeypatch.setattr(cleanup, "FORGET_MARK_AFTER", -2e6)
    cleanup.Cleanup(jobs.app.client()).end_orphans()
    assert "cancelled" in own_keys(site)
    site.redis.delete("resque:queue:default")
    cleanup.Cleanup(jobs.app.client()).end_orphans()
    assert_nothing_is_left(site)


@pytest.mark.matrix
@pytest.mark.parametrize("settings", ["", "fork_per_job: true"])
def test_a_running_job_is_interrupted_and_not_retried(site, define, settings):
    jobs = define(JOBS)
    site.config(f"default: 1\nsettings: {{{settings}}}")
    pool = site.start()
    workers = pool.await_workers(1)
    for name, kind in KINDS.items():
        handle = kind(jobs).enqueue(name)
        site.await_event("start", name)
        assert handle.id in site.run("status").stdout
        assert jobs.app.find(handle.run).cancel()
        site.await_event("cancelled", name)
    assert_cancelled(handle)
    assert handle.status().errors[0].exception == "JobCancelled"
    assert_nothing_is_left(site)
    assert (site.values("start"), pool.workers()) == (list(KINDS), workers)


def test_of_async_jobs_only_the_cancelled_ones_end(site, define):
    jobs = define(JOBS)
    site.config("default: 1\nsettings: {concurrency: 30}")
    site.start()
    handles = [jobs.waits.enqueue("a") for _ in range(30)]
    site.await_event("start", count=30)
    with ThreadPoolExecutor(15) as threads:
        assert all(threads.map(jobpool.Handle.cancel, handles[::2]))
    for handle in handles[::2]:
        assert_cancelled(handle)
    site.open("a")
    assert [handle.result(30) for handle in handles[1::2]] == ["a"] * 15
    assert len(site.events("start")) == 30
    assert_nothing_is_left(site)


@pytest.mark.full
def test_a_job_that_does_not_end_is_killed_and_one_whose_worker_dies_stays_cancelled(site, define):
    jobs = define(JOBS)
    site.config("default: 3")
    site.start()
    handles = {gate: jobs.stuck.options(id=gate).enqueue(gate) for gate in "abc"}
    pids = {gate: site.await_event("start", gate)["pid"] for gate in handles}
    assert handles["a"].cancel()
    assert handles["a"].status().state == "running"
    assert not jobs.note.options(id="a").enqueue()
    assert handles["b"].cancel()
    os.kill(pids["b"], signal.SIGKILL)
    assert handles["c"].cancel()
    site.open("c")  # it returns, but cancel() has answered
    for handle in handles.values():
        assert_cancelled(handle)
    assert "after its cancellation" in site.log()
    assert_nothing_is_left(site)
    assert len(site.events("start")) == 3


def test_a_job_that_succeeds_first_is_not_cancelled(site, define, monkeypatch):
    monkeypatch.setattr("jobpool.queue.cancel.WAIT_FOR_STOP", 30)
    jobs = define(JOBS)
    housekeeper = site.start().housekeeper()
    os.kill(housekeeper, signal.SIGSTOP)  # so that nobody tells the worker
    for name, kind in KINDS.items():
        handle = kind(jobs).enqueue(name)
        site.await_event("start", name)
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(handle.cancel)
            until(lambda: "stopping" in own_keys(site))
            site.open(name)
            assert answer.result() is False
        assert not handle.cancel()
    assert handle.status().state == "succeeded"
    assert_nothing_is_left(site)


def test_an_idle_pool_does_not_ask_for_cancellations(site):
    site.start().await_workers(1, "Waiting")
    with site.redis.monitor() as monitor:
        time.sleep(1)
        site.redis.echo("enough")
        while (command := monitor.next_command()["command"]) != "ECHO enough":
            assert "stopping" not in command
