"""Batches. Most tests run the real scripts and executor in their own thread, with no pool."""

import asyncio
import contextlib
import os
import signal
import tracemalloc

import pytest

import jobpool
from jobpool.queue import delayed
from jobpool.queue.batch_cleanup import BatchCleanup
from jobpool.queue.batches import Batches
from jobpool.queue.failed import FailedList
from jobpool.testing import isolated
from support import until
from support.records import assert_cancelled

HOUR, DAY = 3600, 86400


class Shop:
    """An app whose jobs note their runs, in an isolated queue."""

    def __init__(self, app, queue):
        self.app, self.queue, self.client = app, queue, app.client()
        self.ran, self.broken = [], set()

        def load(n):
            if n in self.broken:
                raise ValueError(n)
            self.ran.append(n)

        self.load = app.job(name="load")(load)
        self.kept = app.job(name="kept", keep_result=600)(load)

    @contextlib.contextmanager
    def batch(self):
        with self.app.batch() as batch:
            self.load.options(after=batch.succeeded).enqueue("succeeded")
            self.load.options(after=batch.ended).enqueue("ended")
            yield batch

    def drain(self, **options):
        with contextlib.suppress(ValueError):
            self.queue.drain(**options)

    def skip(self, seconds):
        self.client.skip(seconds * 1_000_000)
        self.drain(delayed=False)

    def retry_failures(self):
        failed = FailedList(self.client)
        failed.retry(list(failed.newest_first()))

    def clean_up(self):
        """As a pool does in two passes."""
        cleanup = BatchCleanup(self.client)
        cleanup.run()
        cleanup.end_stalled()

    def lasting_keys(self):
        start = f"{self.client.keys.prefix}jobpool:"
        keys = (key.decode() for key in self.client.call("KEYS", f"{start}*"))
        names = {key.removeprefix(start) for key in keys if self.client.call("PTTL", key) == -1}
        return names - {"beats", "tickets", "taken", "removed", "bell", "alarm", "next_due"}


@pytest.fixture
def shop():
    app = jobpool.App()
    with isolated(app) as queue:
        yield Shop(app, queue)


def counts(batch):
    s = batch.status()
    return s.state, s.total, s.succeeded, s.failed, s.cancelled, s.pending


def test_closing_jobs_follow_the_last_member_and_the_end_of_the_block(shop):
    with shop.batch() as batch:
        assert shop.load.options(batch=batch).enqueue_many((n,) for n in range(3)) == 3
        shop.drain()
        assert counts(batch) == ("open", 3, 3, 0, 0, 0)
        handle = shop.kept.options(batch=batch, id="x", delay=60).enqueue(3)
    assert counts(shop.app.batch(batch.id)) == ("running", 4, 3, 0, 0, 1)
    assert Batches(shop.client).unfinished() == [batch.status()]
    shop.drain()
    assert shop.ran == [0, 1, 2, 3, "succeeded", "ended"]
    assert counts(batch) == ("succeeded", 4, 4, 0, 0, 0)
    assert handle.status().state == "succeeded"
    (status,) = Batches(shop.client).finished()
    assert status.created_at < status.closed_at < status.finished_at
    assert [(job.after, job.state) for job in status.closing_jobs] == [
        ("succeeded", "enqueued"),
        ("ended", "enqueued"),
    ]
    assert not batch.cancel()
    assert shop.lasting_keys() == set()


def test_an_empty_batch_fires_and_so_does_a_late_closing_job(shop):
    with shop.batch() as batch:
        pass
    shop.load.options(after=batch.succeeded, delay=5).enqueue("late")
    assert [job.delay for job in shop.queue.jobs] == [0, 0, 5]
    shop.drain()
    assert shop.ran == ["succeeded", "ended", "late"]
    assert shop.lasting_keys() == set()


def test_retries_and_snoozes_are_no_endings_and_members_add_members(shop):
    seen = []

    @shop.app.job(name="crawl", retries=1)
    async def crawl(depth):
        job = jobpool.current_job()
        seen.append(depth)
        if seen.count(depth) < 3:
            raise jobpool.Snooze(5) if seen.count(depth) == 1 else KeyError
        with pytest.raises(jobpool.BatchError, match="do not nest"):
            shop.app.batch()
        assert shop.app.batch(job.batch.id) is job.batch
        if depth:
            await crawl.options(batch=job.batch).aenqueue(depth - 1)
        assert shop.ran == []

    async def produce():
        async with shop.app.batch() as batch:
            await crawl.options(batch=batch).aenqueue(2)
            await shop.load.options(after=batch.succeeded).aenqueue("succeeded")
        with pytest.raises(jobpool.BatchError, match="is closed"):
            await crawl.options(batch=batch).aenqueue(9)
        return batch

    batch = asyncio.run(produce())
    shop.queue.drain()
    assert shop.ran == ["succeeded"]
    assert counts(batch) == ("succeeded", 3, 3, 0, 0, 0)


def test_retrying_a_failed_member_completes_the_batch(shop):
    shop.broken = {1}
    with shop.batch() as batch:
        shop.load.options(batch=batch).enqueue_many([(0,), (1,)])
    for _ in range(2):
        shop.drain()
        assert shop.ran == [0, "ended"]
        assert counts(batch) == ("failed", 2, 1, 1, 0, 0)
        shop.retry_failures()
        assert counts(batch) == ("running", 2, 1, 0, 0, 1)
    shop.broken = set()
    shop.drain()
    assert shop.ran == [0, "ended", 1, "succeeded"]
    assert counts(batch) == ("succeeded", 2, 2, 0, 0, 0)
    assert shop.lasting_keys() == set()


@pytest.mark.parametrize("end", ["cancel", "clear"])
def test_a_failed_batch_is_given_up_and_its_member_can_still_be_retried(shop, end):
    shop.broken = {1}
    with shop.app.batch() as batch:
        shop.load.options(batch=batch).enqueue_many([(1,), (1,)])
        handle = shop.kept.options(after=batch.succeeded).enqueue("succeeded")
    shop.drain()
    shop.skip(99 * DAY)
    shop.clean_up()
    assert handle.status().state == "waiting"
    failed = FailedList(shop.client)
    failed.clear([next(failed.newest_first())])
    batch.cancel() if end == "cancel" else shop.clean_up()
    assert_cancelled(handle)
    shop.broken = set()
    shop.retry_failures()
    shop.drain()
    assert shop.ran == [1]
    assert shop.lasting_keys() == set()


def test_a_batch_whose_block_raised_is_abandoned(shop):
    with pytest.raises(KeyError), shop.batch() as batch:
        shop.load.options(batch=batch).enqueue_many(({0: 0}[n],) for n in range(2))
    shop.drain()
    assert shop.ran == [0, "ended"]
    assert counts(batch) == ("abandoned", 1, 1, 0, 0, 0)
    assert batch.status().error == "its block raised KeyError: 1"
    assert [job.state for job in batch.status().closing_jobs] == ["cancelled", "enqueued"]
    assert shop.lasting_keys() == set()


def test_a_batch_that_is_open_and_silent_for_an_hour_is_abandoned(shop, caplog):
    batch = (block := shop.batch()).__enter__()
    for n in range(2):
        shop.load.options(batch=batch).enqueue(n)
        shop.skip(HOUR - 60)
    assert batch.status().state == "open"
    shop.skip(60)
    assert shop.ran == [0, 1, "ended"]
    assert f"batch {batch.id} is abandoned" in caplog.text
    with pytest.raises(jobpool.BatchError, match="was abandoned"):
        shop.load.options(batch=batch).enqueue(2)
    with pytest.raises(jobpool.BatchError, match="was abandoned"):
        block.__exit__(None, None, None)
    assert shop.lasting_keys() == set()


def test_mistakes_are_refused(shop):
    load = shop.load
    load.options(id="2").enqueue("holder")
    with shop.app.batch() as batch:
        with pytest.raises(jobpool.BatchError, match="the id '2', which another job holds"):
            load.options(batch=batch).enqueue_many([(n,) for n in range(4)], id=str)
        for options in ({"batch": batch}, {"after": batch.ended}):
            with pytest.raises(jobpool.BatchError, match="replace"):
                load.options(id="x", replace=True).options(**options)
        with pytest.raises(jobpool.BatchError, match="not both"):
            load.options(batch=batch, after=batch.ended)
        with pytest.raises(TypeError, match="batch must be"):
            load.options(batch=batch.id)
        with pytest.raises(TypeError, match="after must be"):
            load.options(after=batch)
    assert batch.status().total == 2
    with pytest.raises(jobpool.BatchError, match="opened again"), shop.app.batch(batch.id):
        pass
    with pytest.raises(jobpool.BatchError, match="not opened"):
        load.options(batch=shop.app.batch()).enqueue(1)
    for method in (jobpool.Batch.status, jobpool.Batch.cancel):
        with pytest.raises(LookupError, match="does not exist"):
            method(shop.app.batch("nothing"))
    assert [job.args for job in shop.queue.jobs] == [["holder"], [0], [1]]


def test_members_and_closing_jobs_are_cancelled_one_by_one(shop):
    with shop.batch() as batch:
        member = shop.load.options(batch=batch)
        member.enqueue_many([(0,)] * 300)
        handles = [member.enqueue(1), shop.kept.options(batch=batch).enqueue(1)]  # out of reach
        member.enqueue_many([(0,)] * 300)
        handles += [member.enqueue(1), member.options(delay=60).enqueue(1)]
        handles += [job.options(after=batch.ended).enqueue(1) for job in (shop.load, shop.kept)]
        for job in (shop.load, shop.kept):
            handles.append(job.options(after=batch.ended, id=f"last {job.name}").enqueue(1))
        member.options(id="x").enqueue(1)
    shop.load.options(id="x", replace=True).enqueue(0)
    assert all(shop.app.find(handle.id).cancel() for handle in handles)
    shop.drain()
    assert shop.ran == [0] * 601 + ["ended"]
    assert counts(batch) == ("cancelled", 605, 600, 0, 5, 0)
    assert shop.lasting_keys() == set()


def test_cancelling_a_batch_takes_out_its_members_and_no_other_job(shop):
    with shop.batch() as batch:
        for n in range(2):
            shop.load.options(batch=batch).enqueue_many([("member",)] * 700)
            shop.load.options(batch=batch, delay=DAY).enqueue_many([("member",)] * 120)
            shop.load.options(headers={"a": 1, "batch": batch.id}).enqueue(n)
        shop.load.options(delay=DAY).enqueue(2)
        handle = shop.kept.options(batch=batch, queue="other", id="x").enqueue("member")
        assert batch.cancel() and not batch.cancel()
        with pytest.raises(jobpool.BatchError, match="has been cancelled"):
            shop.load.options(batch=batch).enqueue("member")
    assert counts(batch) == ("cancelled", 1641, 0, 0, 1641, 0)
    assert_cancelled(handle)
    assert len(shop.queue.jobs) == 4
    shop.drain()
    assert shop.ran == [0, 1, "ended", 2]
    assert shop.lasting_keys() == set()


@pytest.mark.parametrize("cancels", [False, True])
def test_members_and_closing_jobs_may_have_a_limit(shop, cancels):
    limit = jobpool.Limit("slow", rate="1/m", running=1)
    limited = shop.app.job(name="limited", limit=limit)(shop.load)
    with shop.app.batch() as batch:
        limited.options(batch=batch).enqueue_many((n,) for n in range(3))
        limited.options(after=batch.ended).enqueue("ended")
    shop.drain(delayed=False)
    assert counts(batch) == ("running", 3, 1, 0, 0, 2)
    assert not cancels or batch.cancel()
    shop.drain(delayed=False)
    assert shop.ran == [0]
    for _ in range(4):
        shop.skip(61)
    assert shop.ran == ([0, "ended"] if cancels else [0, 1, 2, "ended"])
    assert (batch.status().pending, shop.lasting_keys()) == (0, set())


def test_a_cancellation_whose_caller_died_is_completed(shop):
    with shop.batch() as batch:
        shop.load.options(batch=batch).enqueue_many([("member",)] * 450)
        shop.load.options(batch=batch, delay=DAY).enqueue("member")
        shop.load.options(batch=batch, queue="deleted").enqueue("member")
    shop.client.call("DEL", shop.client.keys.queue + "deleted")
    batch._step("cancel")
    shop.drain(delayed=False)
    assert counts(batch) == ("cancelled", 452, 0, 0, 450, 2)
    shop.clean_up()
    shop.drain()
    assert shop.ran == ["ended"]
    assert shop.lasting_keys() == set()


@pytest.mark.parametrize("place", ["queue", "delayed", "lane", "worker"])
def test_deleted_members_are_written_off_once_no_other_is_left(shop, place):
    limited = shop.app.job(name="limited", limit=jobpool.Limit("one", running=1))(shop.load)
    searching = shop.app.job(name="searching")(lambda n: shop.clean_up() or shop.load(n))
    jobs = {"delayed": shop.load.options(delay=DAY), "lane": limited, "worker": searching}
    with shop.batch() as batch:
        shop.load.options(batch=batch, queue="deleted").enqueue_many([(1,), (2,)])
        for job, options in ((jobs.get(place, shop.load), {"batch": batch}), (shop.load, {})):
            job.options(**options).enqueue(0)
        shop.load.enqueue_many([(0,)] * (600 if place == "queue" else 0))  # over a page
    shop.client.call("DEL", shop.client.keys.queue + "deleted")
    shop.clean_up()
    shop.drain()
    assert counts(batch) == ("running", 3, 1, 0, 0, 2)
    shop.clean_up()
    shop.drain()
    assert [each for each in shop.ran if each] == ["ended"]
    assert counts(batch) == ("cancelled", 3, 1, 0, 2, 0)
    assert batch.status().error == "2 member(s) were deleted from Redis"
    assert shop.lasting_keys() == set()


def test_a_member_that_keeps_moving_behind_the_search_is_not_written_off(shop, monkeypatch):
    @shop.app.job(name="snoozes")
    def snoozes():
        raise jobpool.Snooze(DAY)

    def search_while_it_runs_and_is_delayed(*_):
        shop.skip(DAY)
        yield from ()

    with shop.batch() as batch:
        snoozes.options(batch=batch).enqueue()
    monkeypatch.setattr(BatchCleanup, "_with_members", search_while_it_runs_and_is_delayed)
    shop.clean_up()
    assert counts(batch) == ("running", 1, 0, 0, 0, 1)


def test_a_cancelled_batch_does_not_expire_before_a_member_that_is_out_of_reach(shop):
    with shop.batch() as batch:
        shop.load.options(batch=batch, queue="long").enqueue("member")
    queue, record = shop.client.keys.queue + "long", shop.client.keys.batch + batch.id
    shop.client.call("RPUSH", queue, *["{}"] * 101_000)
    assert batch.cancel()
    shop.clean_up()
    assert counts(batch) == ("cancelled", 1, 0, 0, 1, 0)
    assert (shop.client.call("LLEN", queue), shop.client.call("PTTL", record)) == (101_001, -1)
    shop.client.call("LTRIM", queue, 0, 0)
    shop.drain()
    shop.clean_up()
    assert shop.ran == ["ended"]
    assert shop.lasting_keys() == set()


def test_many_closing_jobs_are_released_in_bounded_steps(app, server):
    note = app.named("note")
    with app.batch() as batch:
        note.options(after=batch.succeeded).enqueue_many((n,) for n in range(120))
        note.options(after=batch.ended).enqueue_many([("x" * 600_000,)] * 3)
    lengths = [server.client.llen("resque:queue:default")]
    while delayed.promote(app.client())[0] == 0:
        lengths.append(server.client.llen("resque:queue:default"))
    assert lengths == [50, 100, 122, 123]
    assert (batch.status().closing_total, len(batch.status().closing_jobs)) == (123, 20)


def test_members_that_wait_for_a_commit_keep_the_batch_open(site):
    site.python("""
        from django.conf import settings
        from django.db import transaction

        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        settings.configure(DATABASES={"default": database})
        with transaction.atomic():
            with jobs.app.batch() as batch:
                jobs.note.options(after=batch.succeeded).enqueue("succeeded")
                jobs.note.options(batch=batch).enqueue_on_commit("member")
            assert batch.status().state == "open"
        assert (batch.status().state, batch.status().pending) == ("running", 1)
    """)
    assert [job["args"] for job in site.waiting()] == [["member"]]


POOL_JOBS = """
    import signal

    @app.job
    def dies():
        os.kill(os.getpid(), signal.SIGKILL)

    @app.job(timeout=0.1)
    def stuck():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(60)

    @app.job
    def nothing():
        pass

    @app.job
    def report(id):
        record("report", app.batch(id).status().pending)
"""


def test_a_pool_counts_each_member_once_through_a_kill_and_stops_a_cancelled_batch(site, define):
    jobs = define(POOL_JOBS)
    site.config("default: 2")
    with jobs.app.batch() as batch:
        jobs.nothing.options(batch=batch).enqueue_many([()] * 2000)
        jobs.hold.options(batch=batch).enqueue("a")
        jobs.nothing.options(batch=batch).enqueue_many([()] * 2000)
        jobs.report.options(after=batch.succeeded).enqueue(batch.id)
    site.start()
    os.kill(site.await_event("start", "a")["pid"], signal.SIGKILL)
    site.await_event("start", "a", count=2)
    until(lambda: batch.status().pending == 1)
    site.open("a")
    site.await_event("report")
    assert counts(batch) == ("succeeded", 4001, 4001, 0, 0, 0)

    with jobs.app.batch() as batch:
        jobs.hold.options(batch=batch).enqueue_many([("b",)] * 5)
        jobs.report.options(after=batch.ended).enqueue(batch.id)
    site.await_event("start", "b", count=2)
    assert batch.cancel()
    site.await_event("report", count=2)
    assert counts(batch) == ("cancelled", 5, 0, 0, 5, 0)
    assert (site.values("report"), site.values("end"), site.failures()) == ([0, 0], ["a"], [])
    assert not site.redis.exists("resque:jobpool:stopping", "resque:jobpool:cancelling_batches")


@pytest.mark.full
@pytest.mark.parametrize("forks", ["true", "false"])
def test_deaths_and_hard_timeouts_count_as_failures(site, define, forks):
    jobs = define(POOL_JOBS)
    site.config(f"default: 2\nsettings: {{fork_per_job: {forks}}}")
    with jobs.app.batch() as batch:
        for job in (jobs.dies, jobs.stuck, jobs.nothing):
            job.options(batch=batch).enqueue()
        jobs.report.options(after=batch.ended).enqueue(batch.id)
    site.start()
    assert site.await_event("report")["value"] == 0
    assert counts(batch) == ("failed", 3, 1, 2, 0, 0)


@pytest.mark.full
def test_a_pool_ends_a_batch_whose_queue_was_deleted(site, define):
    jobs = define(POOL_JOBS)
    site.config("default: 1")
    with jobs.app.batch() as batch:
        jobs.nothing.options(batch=batch, queue="deleted").enqueue()
        jobs.report.options(after=batch.ended).enqueue(batch.id)
    site.redis.delete("resque:queue:deleted")
    site.start()
    until(lambda: site.values("report"), timeout=60)
    assert counts(batch) == ("cancelled", 1, 0, 0, 1, 0)


@pytest.mark.full
@pytest.mark.timeout(300)
def test_200000_members_stream_in_constant_memory(site, define):
    jobs = define(POOL_JOBS)
    site.config("default: 2")
    tracemalloc.start()
    with jobs.app.batch() as batch:
        jobs.report.options(after=batch.succeeded).enqueue(batch.id)
        jobs.nothing.options(batch=batch).enqueue_many(() for _ in range(200_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 << 20  # the payloads alone have 24 MiB
    assert sum(map(site.redis.memory_usage, site.redis.keys("resque:jobpool:*"))) < 4096
    site.start()
    until(lambda: site.values("report"), timeout=200)
    assert (site.values("report"), batch.status().succeeded) == ([0], 200_000)
    assert site.redis.info("commandstats")["cmdstat_evalsha"]["calls"] < 50_000  # prefetched
