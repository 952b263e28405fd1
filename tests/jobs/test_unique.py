"""Unique ids, and the sweep that frees those whose job is gone."""

import json
import signal

import pytest

from jobpool.queue.cleanup import PAGE, Cleanup
from jobpool.queue.format import RESQUE
from support import Pool, until

UNIQUE = "resque:jobpool:unique"
JOBS = """
    @app.job(keep_result=600, timeout=0.3)
    def end(how):
        if how == "raises":
            raise ValueError
        if how == "crashes":
            os._exit(1)
        if how == "times out":
            time.sleep(60)

    @app.job(retries=1)
    def postpone():
        raise jobpool.Retry(delay=3600)
"""


def test_an_id_is_held_while_its_job_waits_runs_or_is_delayed(site, define):
    jobs = define(JOBS)
    hold, later = jobs.hold.options(id="a"), jobs.note.options(id="b", delay=3600)
    first, second = hold.enqueue("a"), hold.enqueue("a")
    assert (first.enqueued, second.enqueued, second.id, second.run) == (True, False, "a", first.run)
    assert later.enqueue() and not later.enqueue()
    assert jobs.postpone.options(id="c").enqueue()

    site.start()
    site.await_event("start", "a")
    assert not hold.enqueue("a")
    site.open("a")
    until(lambda: site.redis.zcard("resque:jobpool:delayed") == 2)
    assert not jobs.postpone.options(id="c").enqueue()
    assert hold.enqueue("a")


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("how", "exceptions"),
    [
        ("returns", []),
        ("raises", ["ValueError"]),
        ("crashes", ["WorkerDied"]),
        ("times out", ["JobTimeout"]),
    ],
)
def test_every_ending_frees_the_id_though_the_result_is_kept(site, define, how, exceptions):
    end = define(JOBS).end.options(id="a")
    first = end.enqueue(how)
    site.start()
    until(lambda: site.redis.exists(f"resque:jobpool:result:{first.run}"))
    assert [failure["exception"] for failure in site.failures()] == exceptions
    second = end.enqueue("returns")
    assert second.enqueued and second.result(30) is None


def test_a_job_that_is_put_back_keeps_its_id_and_an_aborted_one_does_not(site, define):
    hold = define().hold.options(id="a")
    hold.enqueue("a")
    pool = site.start("--term-immediate")
    site.await_event("start", "a")
    pool.signal(signal.SIGTERM)
    pool.wait()
    assert not hold.enqueue("a")

    site.start()
    Pool(site.await_event("start", "a", 2)["pid"]).signal(signal.SIGUSR1)
    until(site.failures)
    assert hold.enqueue("a")


def age(site):
    """As if every job had been enqueued a minute earlier."""
    for id, entry in site.redis.hgetall(UNIQUE).items():
        rest, _, due = entry.rpartition(b"\0")
        site.redis.hset(UNIQUE, id, b"%s\0%d" % (rest, int(due) - 60_000_000))


def test_a_pool_frees_the_id_of_a_job_whose_queue_was_deleted(site, define):
    note = define().note.options(id="a", queue="doomed")
    note.enqueue()
    age(site)
    site.redis.delete("resque:queue:doomed")
    site.start()
    site.await_log("freed 1 unique id")
    assert note.enqueue()


def test_the_sweep_frees_only_ids_whose_job_is_nowhere(site, define):
    jobs = define()
    jobs.hold.options(id="running").enqueue("a")
    pool = site.start()
    site.await_event("start", "a")
    Pool(pool.housekeeper()).signal(signal.SIGSTOP)  # so that the sweep below is the only one

    jobs.note.options(id="at a node worker", queue="node").enqueue()
    jobs.note.options(id="run by a node worker", queue="node").enqueue()
    working, _ = map(json.loads, site.redis.lpop("resque:queue:node", 2))
    site.redis.sadd("resque:workers", "host:1:node")
    site.redis.set("resque:worker:host:1:node", json.dumps({"payload": working}))
    site.push("note")  # a first job without a time, so that the whole queue must be searched
    jobs.note.enqueue_many(((n,) for n in range(2 * PAGE + 1)), id=str)
    site.redis.lrem("resque:queue:default", 1, site.redis.lindex("resque:queue:default", 701))
    age(site)
    jobs.note.options(id="delayed", delay=3600).enqueue()

    before = set(site.redis.hkeys(UNIQUE))
    assert Cleanup(jobs.app.client()).end_orphans() == 2
    assert before - set(site.redis.hkeys(UNIQUE)) == {b"run by a node worker", b"700"}


@pytest.mark.parametrize("postponed", [False, True])
def test_the_sweep_spares_a_due_job_that_has_not_reached_its_queue(site, define, postponed):
    jobs, delayed = define(), "resque:jobpool:delayed"
    site.redis.set("resque:queue:default", "not a list")
    jobs.note.options(id="a", delay=30).enqueue()
    age(site)
    site.redis.zincrby(delayed, -60_000_000, site.redis.zrange(delayed, 0, 0)[0])
    if postponed:
        jobs.app.client().run(RESQUE.promote)
    assert Cleanup(jobs.app.client()).end_orphans() == 0


def test_the_sweep_frees_nothing_while_jobs_move_about(site, define):
    jobs = define("""
        seen = set()

        @app.job(retries=9)
        def twice(n):
            if n not in seen:
                seen.add(n)
                raise jobpool.Retry(delay=0)
    """)
    site.config("default: 2")
    jobs.twice.enqueue_many(((n,) for n in range(2000)), id=str)
    age(site)
    site.start()
    sweep = Cleanup(jobs.app.client())
    while site.redis.hlen(UNIQUE):
        assert sweep.end_orphans() == 0
    assert "freed" not in site.log()


def jobs_read_by(sweep, site):
    site.redis.config_resetstat()
    assert sweep.end_orphans() == 0
    return site.redis.info("commandstats")["cmdstat_lindex"]["calls"]


def wait_until_old_enough(store):
    """The sweep leaves an id alone for its first second."""
    old_enough = store.now() + 1
    until(lambda: store.now() > old_enough)


def test_a_job_removed_from_the_middle_of_a_queue_that_stands_still_frees_its_id(site, define):
    jobs, key = define(), "resque:queue:default"
    jobs.note.enqueue_many(((n,) for n in range(2000)), id=str)
    sweep = Cleanup(jobs.app.client())
    wait_until_old_enough(sweep.client)
    assert sweep.end_orphans() == 0
    assert jobs_read_by(sweep, site) == 2  # its ends, which show that nothing has changed

    site.redis.lrem(key, 1, site.redis.lindex(key, 700))
    jobs.note.enqueue("which makes up the length")
    assert sweep.end_orphans() == 1
    assert jobs.note.options(id="700").enqueue() and not jobs.note.options(id="701").enqueue()

    assert sweep.end_orphans() == 0
    jobs.note.options(id="came and went between two looks").enqueue()
    site.redis.rpop(key)
    wait_until_old_enough(sweep.client)
    assert sweep.end_orphans() == 1


def test_the_sweep_reads_no_long_queue_that_will_soon_be_empty(site, define):
    jobs = define()
    jobs.note.enqueue_many(((n,) for n in range(15_000)), id=str)
    sweep = Cleanup(jobs.app.client())
    wait_until_old_enough(sweep.client)
    assert jobs_read_by(sweep, site) == 2
    site.redis.hincrby("resque:jobpool:taken", "default", 5000)
    assert jobs_read_by(sweep, site) == 2
    assert jobs_read_by(sweep, site) > 15_000  # now that it has stopped


def test_an_id_taken_while_the_clock_ran_ahead_is_freed_only_if_its_job_is_gone(site, define):
    jobs = define()
    jobs.note.options(id="delayed", delay=86400).enqueue()
    for id in ("waiting", "gone"):
        jobs.note.options(id=id).enqueue()
        rest, _, due = site.redis.hget(UNIQUE, id).rpartition(b"\0")
        site.redis.hset(UNIQUE, id, b"%s\0%d" % (rest, int(due) + 86_400_000_000))
    site.redis.rpop("resque:queue:default")
    assert Cleanup(jobs.app.client()).end_orphans() == 1
    assert set(site.redis.hkeys(UNIQUE)) == {b"delayed", b"waiting"}


def test_the_sweep_forgets_deleted_queues_and_schedules_long_unused(app, server):
    redis, sweep, now = server.client, Cleanup(app.client()), int(app.client().now() * 1e6)
    redis.hset("resque:jobpool:taken", mapping={"listed": 1, "unlisted": 1, "deleted": 1})
    redis.sadd("resque:queues", "listed")
    redis.rpush("resque:queue:unlisted", "{}")
    redis.hset("resque:jobpool:cron", mapping={"ours": 1, "another app's": now, "removed": 1})
    sweep.forget_deleted_queues()
    sweep.forget_schedules({"ours"})
    assert set(redis.hkeys("resque:jobpool:taken")) == {b"listed", b"unlisted"}
    assert set(redis.hkeys("resque:jobpool:cron")) == {b"ours", b"another app's"}
