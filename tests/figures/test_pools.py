"""Pools publish themselves, and what their jobs have done."""

import os
import signal
import time

import pytest

import jobpool
from jobpool.queue.history import SPANS, read_deploys, read_history
from support import until

ASYNC = """
    import asyncio

    @app.job(queue="io")
    async def wait_for(gate):
        while not is_open(gate):
            await asyncio.sleep(0.01)
"""


def running(pool):
    return sorted((job.name, job.id) for worker in pool.workers for job in worker.jobs)


def test_a_pool_from_its_start_through_a_swap_to_its_stop(site, published):
    site.app(ASYNC)
    site.config("{default: 1, io: 1, settings: {concurrency: 5}}")
    began = time.time()
    manager = site.start(env={"JOBPOOL_RELEASE": "v7"})
    site.python("""
        jobs.fail.enqueue("no")
        jobs.hold.options(id="held").enqueue("a")
        jobs.note.enqueue()
        for gate in "bcd":
            jobs.wait_for.options(id=gate).enqueue(gate)
    """)

    pool = published.pool(lambda p: len(running(p)) == 4 and p.groups[0].why_jobs_wait)
    assert running(pool) == [("jobs.hold", "held"), *(("jobs.wait_for", id) for id in "bcd")]
    assert (pool.host, pool.pid) == (os.uname().nodename, manager.pid)
    assert (pool.release, pool.version) == ("v7", jobpool.__version__)
    assert pool.serving and pool.healthy and not pool.paused
    assert [(store.engine, store.url) for store in pool.stores] == [("native", site.server.url)]
    groups = [(group.queues, group.busy, group.why_jobs_wait) for group in pool.groups]
    assert groups == [(("default",), 1, "all workers are busy"), (("io",), 1, None)]
    assert {worker.pid for worker in pool.workers} == manager.workers()
    assert all(began < job.since < time.time() for w in pool.workers for job in w.jobs)
    published.pool(lambda pool: all(worker.memory for worker in pool.workers))

    site.open("b")
    site.run("swap")
    until(lambda: [each.phase for each in published.pools()] == ["draining", "running"])
    old, new = published.pools()
    assert running(old) == [("jobs.hold", "held"), ("jobs.wait_for", "c"), ("jobs.wait_for", "d")]
    assert old.pool == new.pool and old.healthy and new.pid == site.pid()
    assert len(new.workers) == 2 and not running(new)

    site.open(*"acd")
    site.await_event("note")
    site.run("stop")
    until(lambda: not published.pools(), timeout=10)  # well within its lease
    once = {"jobs.fail": (1, 1), "jobs.hold": (1, 0), "jobs.note": (1, 0), "jobs.wait_for": (3, 0)}
    assert published.counts() == once
    for span in SPANS:
        history = read_history(published.client, span)
        assert (history.total.attempts, history.total.failures, history.total.waits) == (6, 1, 6)
        assert [deploy.kind for deploy in history.deploys] == ["swap", "start"]
    assert [key for key in site.redis.scan_iter() if site.redis.ttl(key) != -1] == []


@pytest.mark.full
def test_a_dead_pool_is_silent(site, published):
    site.config("{default: 1, settings: {recover_after: 1s}}")
    site.start()
    published.pool()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for process in site.processes():
            process.send_signal(number)

    pool = published.pool(lambda pool: pool.silent)
    assert not pool.healthy and not pool.serving and "silent for" in pool.problems[0]
    until(lambda: not published.pools(), timeout=70)


@pytest.mark.full
def test_it_says_that_it_is_paused_and_why_it_is_unhealthy(site, published):
    site.start()
    site.run("pause")
    site.push("note")
    pool = published.pool(lambda pool: pool.groups[0].why_jobs_wait)
    assert pool.paused and pool.groups[0].why_jobs_wait == "the pool is paused"
    assert [worker.state for worker in pool.workers] == ["paused"]

    site.redis.config_set("maxmemory", 1)
    assert "maxmemory" in published.pool(lambda pool: not pool.healthy).problems[0]


@pytest.mark.full
def test_it_says_that_jobs_wait_for_a_limit(site, published):
    site.app("@app.job(limit=jobpool.Limit('partner', rate='1/h'))\ndef deliver(): ...")
    site.start()
    site.python("jobs.deliver.enqueue(), jobs.deliver.enqueue()")
    published.pool(lambda pool: pool.groups[0].why_jobs_wait == "a limit holds them back")


@pytest.mark.full
def test_a_refused_release_leaves_no_trace_and_a_restart_is_no_deploy(site, published):
    site.start()
    first = published.pool()
    site.app("@app.after_fork\ndef broken(worker): raise RuntimeError")
    site.run("swap", status=1)
    assert published.pool().id == first.id

    site.app()
    for release in ("", "next"):
        site.run("stop")
        site.start(env={"JOBPOOL_RELEASE": release})
        published.pool()
    assert [each.release for each in read_deploys(published.client)] == ["next", str(site.path)]


@pytest.mark.full
def test_an_acl_that_lacks_our_keys_is_named_once_and_stops_no_job(site):
    site.redis.execute_command("ACL", "SETUSER", "rq", "on", ">secret", "~rq:*", "&*", "+@all")
    site.config("{default: 1, settings: {engine: rq}}")
    site.start(env={"REDIS_URL": f"redis://rq:secret@127.0.0.1:{site.server.port}"})
    site.await_log("will not show this pool")
    site.python("""
        import rq
        from jobpool.engines.rq import connection
        rq.Queue(connection=connection()).enqueue("jobs.record", "note")
    """)
    site.await_event("note")
    site.run("health")
    site.run("stop")
    assert site.log().count("will not show this pool") == 1 and "secret" not in site.log()
