"""A job's record, and finding a job by its id."""

import asyncio
import os
import signal
from decimal import Decimal
from uuid import uuid4

import pytest

import jobpool
from support import until
from support.records import own_keys

JOBS = """
    import asyncio

    class Declined(Exception):
        pass

    @app.job(keep_result=600, retries=1, backoff=[0])
    def export(gate, *, fails=0):
        job = jobpool.current_job()
        if job.attempt <= fails:
            raise Declined(f"attempt {job.attempt}")
        job.progress(0.4)
        hold(gate)
        return gate

    @app.job(keep_result=600, retries=1, backoff=[0])
    async def async_export(gate, *, fails=0):
        await jobpool.current_job().aprogress(0.1)
        return await asyncio.to_thread(export, gate, fails=fails)

    @app.job(keep_result=0.3)
    def brief():
        pass
"""


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("name", "settings"),
    [("export", ""), ("export", "fork_per_job: true"), ("async_export", "concurrency: 5")],
)
def test_the_record_follows_a_job_through_a_retry(site, define, name, settings):
    jobs = define(JOBS)
    site.config(f"default: 1\nsettings: {{{settings}}}")
    handle = getattr(jobs, name).enqueue("a", fails=1)
    waiting = handle.status()
    assert (waiting.state, waiting.name, waiting.queue) == ("waiting", f"jobs.{name}", "default")
    assert (waiting.args, waiting.kwargs, waiting.attempts) == (["a"], {"fails": 1}, [])
    assert (waiting.progress, waiting.started_at, waiting.last_attempted_at) == (None,) * 3

    site.start()
    site.await_event("start", "a")
    running = asyncio.run(handle.astatus())
    assert (running.state, running.progress, running.finished_at) == ("running", 0.4, None)
    assert site.redis.ttl(f"resque:jobpool:record:{handle.run}") == -1
    site.open("a")
    assert handle.result(30) == "a"

    ended = jobs.app.find(handle.id).status()
    assert ended.state == "succeeded"
    assert ended.enqueued_at < ended.started_at < ended.last_attempted_at < ended.finished_at
    first, second = ended.attempts
    assert site.redis.sismember("resque:workers", first.worker)
    assert (first.error.exception_path, second.error) == ("jobs.Declined", None)
    assert first.error.traceback.endswith("jobs.Declined: attempt 1\n")
    assert own_keys(site) == {"record", "result"}


def test_a_death_is_an_attempt_and_a_retried_failure_reopens_the_record(site, define):
    jobs = define(JOBS)
    site.start()
    killed = jobs.export.enqueue("a")
    os.kill(site.await_event("start", "a")["pid"], signal.SIGKILL)
    site.open("a")
    killed.result(30)
    first, second = killed.status().attempts
    assert (first.error.exception, second.error) == ("WorkerDied", None)
    assert first.worker != second.worker

    failed = jobs.export.options(queue="default").enqueue("a", fails=9)
    until(lambda: failed.status().state == "failed")
    site.run("failed", "retry", "--all", "--to", "elsewhere")
    again = failed.status()
    assert (again.state, again.queue, again.finished_at) == ("waiting", "elsewhere", None)
    assert [error.error for error in again.errors] == ["attempt 1", "attempt 2"]
    assert site.redis.ttl(f"resque:jobpool:record:{failed.run}") == -1


def test_a_record_expires_only_after_the_end_and_leaves_nothing(site, define):
    jobs = define(JOBS)
    handle = jobs.brief.options(id="b", delay=1).enqueue()
    assert handle.status().state == "scheduled"
    assert jobs.brief.enqueue_many([()] * 300) == 300
    assert all(site.redis.ttl(key) == -1 for key in site.redis.keys("*"))
    site.start()
    until(lambda: not own_keys(site))
    assert jobs.app.find("b") is jobs.app.find(handle.run) is None
    with pytest.raises(LookupError, match="expired"):
        handle.status()


def test_a_unique_id_names_its_latest_run(site, define):
    jobs = define(JOBS)
    site.open("a")
    first = jobs.export.options(id="x").enqueue("a")
    site.run("--burst")
    assert jobs.app.find("x") == jobs.app.find(first.run) == jobs.export.handle("x") == first
    second = jobs.export.options(id="x").enqueue("a")
    assert asyncio.run(jobs.app.afind("x")) == second != first
    assert jobs.app.find(first.run).status().state == "succeeded"
    assert jobs.app.find("nothing") is None


@pytest.mark.parametrize(
    "id", ["bill:7", "0b9f3c1e7d524c0a9a553f6e1d2c8b47", "507f1f77bcf86cd799439011"]
)
def test_a_handle_from_a_unique_id_has_the_jobs_types(app, id):
    @app.job(name="double", keep_result=60)
    def double(amount: Decimal) -> Decimal:
        return amount * 2

    with jobpool.testing.isolated(app) as queue:
        double.options(id=id).enqueue(Decimal("1.10"))
        queue.drain()
        assert double.handle(id).result(0) == Decimal("2.20")
        assert double.handle(id).status().args == [Decimal("1.10")]


def test_an_id_is_text(app):
    with pytest.raises(TypeError, match="id is a str, not UUID"):
        app.find(uuid4())


def test_a_job_without_a_record_is_found_but_has_no_status(site, define):
    jobs = define()
    handles = [jobs.note.enqueue(), jobs.note.options(delay=60, id="later").enqueue()]
    jobs.note.enqueue_many([()] * 1200)
    for handle in handles:
        assert jobs.app.find(handle.id) == jobs.app.find(handle.run) == handle
        with pytest.raises(ValueError, match="keep_result"):
            handle.status()
    assert jobs.app.find("0" * 24) is None
    assert own_keys(site) == {"delayed", "unique"}


def test_the_app_sets_the_default(server):
    app = jobpool.App(server.url, keep_result=60)
    assert app.job(name="a")(print).enqueue().status().state == "waiting"
    with pytest.raises(ValueError, match="keep_result"):
        app.job(name="b", keep_result=0)(print).enqueue().status()


def test_a_result_without_a_record_has_a_state(site, define):
    jobs = define(JOBS)
    site.redis.rpush(f"resque:jobpool:result:{'a' * 24}", '{"value":7}')
    handle = jobs.app.find("a" * 24)
    assert (handle.result(), handle.status().state, handle.cancel()) == (7, "succeeded", False)


@pytest.mark.full
def test_the_record_of_a_deleted_job_ends(site, define):
    jobs = define(JOBS)
    handle = jobs.export.options(queue="other").enqueue("a")
    site.redis.delete("resque:queue:other")
    site.start()
    with pytest.raises(jobpool.JobFailed, match="JobCancelled"):
        handle.result(30)
    assert own_keys(site) == {"record", "result"}


def test_a_worker_keeps_nothing_of_a_job_that_has_ended(site, define):
    jobs = define("""
        import gc

        @app.job(keep_result=60)
        def count():
            jobpool.current_job().progress(1)
            gc.collect()
            return sum(type(each) is jobpool.RunningJob for each in gc.get_objects())

        @app.job(timeout=0.05)
        def slow():
            jobpool.current_job()
            time.sleep(60)
    """)
    jobs.slow.enqueue_many([()] * 4)
    site.start()
    counts = [jobs.count.enqueue().result(30) for _ in range(6)]
    assert max(counts) <= 2
