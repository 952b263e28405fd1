"""`job.checkpoint()` and `job.cursor`."""

import os
import signal

import pytest

import jobpool
from jobpool.queue.failed import FailedList
from jobpool.testing import isolated
from support import alive, until

JOBS = """
    import asyncio

    def pages(count):
        return range(jobpool.current_job().cursor or 0, count)

    @app.job(keep_result=600)
    def export(count):
        for page in pages(count):
            hold(page)
            jobpool.current_job().checkpoint(page + 1)

    @app.job(keep_result=600)
    async def aexport(count):
        for page in pages(count):
            await asyncio.to_thread(hold, page)
            await jobpool.current_job().acheckpoint(page + 1)

    @app.job
    def crashes(count):
        for page in pages(9):
            record("page", page)
            jobpool.current_job().checkpoint(min(page + 1, count))
            os.kill(os.getpid(), 9)

    @app.job
    def grows():
        for page in pages(2):
            record("page", page)
            ballast = b"x" * (80 << 20)
            jobpool.current_job().checkpoint(page + 1)

    @app.job(retries=1, timeout=0.5, backoff=[0])
    def slow():
        for page in pages(1):
            jobpool.current_job().checkpoint(page + 1)
            __import__("signal").pthread_sigmask(0, range(1, 32))
            time.sleep(60)
        record("resumed")
"""
FULL = pytest.mark.full


def checkpoints(site):
    return [site.redis.hvals(key) for key in site.redis.keys("resque:jobpool:checkpoints:*")]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("export", ""),
        pytest.param("export", "fork_per_job: true", marks=FULL),
        pytest.param("aexport", "concurrency: 5", marks=FULL),
    ],
)
def test_an_export_repeats_one_step_after_a_kill_and_none_after_a_swap(
    site, define, name, settings
):
    site.config(f"default: 1\nsettings: {{{settings}}}")
    handle = getattr(define(JOBS), name).enqueue(4)
    site.open(0)
    site.start()
    os.kill(site.await_event("start", 1)["pid"], signal.SIGKILL)
    site.await_event("start", 1, count=2)
    site.run("swap")
    site.open(1, 2)
    site.await_event("start", 3)
    assert checkpoints(site) == [[b"3"]]
    site.open(3)
    handle.result(timeout=30)
    assert site.values("start") == [0, 1, 1, 2, 3]
    assert [error.exception for error in handle.status().errors] == ["WorkerDied"]
    assert (len(handle.status().attempts), checkpoints(site)) == (3, [])


@FULL
@pytest.mark.parametrize("order", ["TERM", "QUIT", "HUP", "scale"])
def test_a_leaving_worker_puts_the_job_back(site, define, order):
    define(JOBS).export.enqueue(3)
    pool = site.start()
    worker = site.await_event("start", 0)["pid"]
    if order == "scale":
        site.run("scale", "default", 0)
    else:
        site.config("default: 0")
        pool.signal(getattr(signal, f"SIG{order}"))
    until(lambda: order != "HUP" or "reload" in site.log())
    site.run("status", status=None)  # by which time the manager has given its orders
    site.open(0, 1, 2)
    until(lambda: not alive(worker))
    assert [job["jobpool"].keys() - {"run", "keep", "at"} for job in site.waiting()] == [{"cursor"}]
    assert site.values("start") == [0]


@FULL
def test_memory_limits_deaths_and_hard_timeouts(site, define):
    jobs = define(JOBS)
    site.config("default: 1\nsettings: {max_memory: 60MB}")
    jobs.grows.enqueue()
    site.start()
    site.await_event("page", 1)
    assert len({event["pid"] for event in site.events("page")}) == 2

    jobs.crashes.enqueue(4)  # its deaths count only once it gets no further
    (failure,) = until(site.failures, timeout=60)
    assert (failure["exception"], failure["payload"]["jobpool"]["cursor"]) == ("WorkerDied", "4")
    assert site.values("page")[2:] == [0, 1, 2, 3, 4, 4]

    jobs.slow.enqueue()
    site.await_event("resumed")
    assert checkpoints(site) == []


def test_a_cursor_outlasts_retries_and_a_lost_claim_changes_nothing():
    app, seen = jobpool.App(), []

    @app.job(name="export", retries=1)
    def export():
        job = jobpool.current_job()
        seen.append(job.cursor)
        for bad in ({1, 2}, "x" * 70_000):
            with pytest.raises(jobpool.BadPayload, match="the cursor"):
                job.checkpoint(bad)
        if len(seen) == 4:
            client.call("DEL", *client.call("KEYS", f"{client.keys.held}*"))
        job.checkpoint({"a": 2**70, "jobpool": {"run": len(seen)}})
        seen[-1] = job.cursor["jobpool"]["run"], seen[-1] and seen[-1]["jobpool"]["run"]
        raise jobpool.Snooze(1) if len(seen) == 1 else KeyError

    with isolated(app) as queue:
        client = app.client()
        export.enqueue()
        with pytest.raises(KeyError):
            queue.drain()
        failed = FailedList(client)
        failed.retry(list(failed.newest_first()))
        queue.drain()
        assert seen == [(1, None), (2, 1), (3, 2), {"a": 2**70, "jobpool": {"run": 3}}]
        assert client.call("KEYS", f"{client.keys.checkpoints}*") == []


@FULL
def test_inside_a_transaction_a_checkpoint_waits_for_the_commit(site):
    site.app("""
        from django.conf import settings
        from django.db import transaction

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        settings.configure(DATABASES={"default": database})

        @app.job
        def export():
            job = jobpool.current_job()
            with transaction.atomic():
                os.kill(os.getpid(), __import__("signal").SIGQUIT)
                job.checkpoint("committed")
            with transaction.atomic():
                job.checkpoint("rolled back")
                transaction.set_rollback(True)
            if not is_open("a"):
                record("cursor", job.cursor)
                hold("a")
                job.checkpoint("outside")
            record("resumed", job.cursor)
    """)
    site.push("export")
    site.start()
    site.await_event("start", "a")
    assert (site.values("cursor"), checkpoints(site)) == (["committed"], [[b'"committed"']])
    site.open("a")
    assert site.await_event("resumed")["pid"] != site.await_event("cursor")["pid"]


def test_a_checkpoint_in_a_batchs_block_counts_only_if_the_batch_closes():
    app, cursors, batches = jobpool.App(), [], []
    load = app.job(name="load")(lambda page: None)

    @app.job(name="split", retries=2)
    def split():
        job = jobpool.current_job()
        cursors.append(job.cursor)
        if job.cursor == 4:
            return
        with app.batch() as batch:
            batches.append(batch)
            for page in range(job.cursor or 0, 4):
                load.options(batch=batch).enqueue(page)
                job.checkpoint(page + 1)
                if (job.attempt, page) == (1, 1):
                    raise ConnectionError
        raise ConnectionError

    with isolated(app) as queue:
        split.enqueue()
        queue.drain()
        ends = [(each.status().state, each.status().total) for each in batches]
    assert (cursors, ends) == ([None, None, 4], [("abandoned", 2), ("succeeded", 4)])
