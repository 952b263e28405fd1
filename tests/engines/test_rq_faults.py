"""An RQ job is blamed only for its own faults, and the app's code keeps the app's client."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from engines.conftest import RqApp
from native.rig import kill_host
from rq import Queue

from support import holds_for, until
from support.proxy import Proxy


@pytest.fixture
def proxied(new_site, server):
    with Proxy(server) as proxy:
        yield RqApp(new_site(proxy), Path(sys.executable).parent)


@pytest.mark.full
@pytest.mark.parametrize("restart", ["here", pytest.param("elsewhere", marks=pytest.mark.full)])
def test_of_the_jobs_that_die_with_a_whole_pool_only_the_hog_fails(current_rq, site, restart):
    """The test plays the kernel: it kills the pool whenever the hog runs."""
    rq = current_rq
    rq.config("default: 3", "recover_after: 1s")
    *innocents, hog = (rq.enqueue(f"hold, {gate!r}") for gate in ("a", "b", "hog"))

    def start(number):
        home = {"XDG_STATE_HOME": str(site.path / f"host-{number}")}
        rq.start(env=home if restart == "elsewhere" else {})

    for deaths in (1, 2):
        start(deaths)
        site.await_event("start", count=3 * deaths)
        kill_host(site)
    start(3)
    site.await_event("start", count=7)
    holds_for(0.5, lambda: len(site.events()) == 7)  # one of the three at a time
    site.open("a", "b")
    site.await_event("start", "hog", count=3)
    until(lambda: site.redis.hlen("rq:jobpool:held") == 1)
    kill_host(site)
    start(4)
    for job in innocents:
        rq.await_status(job, "finished")
    rq.await_status(hog, "failed")
    assert "WorkerLost: delivered 3 times" in site.log()


@pytest.mark.full
def test_a_third_death_that_others_shared_fails_no_job(current_rq, site):
    rq = current_rq
    rq.config("default: 2")
    suspect = rq.enqueue("hold, 'suspect'")
    site.redis.hset(f"rq:job:{suspect}", "jobpool_deaths", 2)
    rq.start()
    site.await_event("start", "suspect"), rq.hold("new")
    kill_host(site)
    site.open("suspect", "new")
    rq.start()
    rq.await_status(suspect, "finished")


@pytest.mark.full
def test_callbacks_and_handlers_get_the_apps_client(rq, site, worker_class):
    rq.tasks("""
        def patience(connection):
            return connection.connection_pool.connection_kwargs["socket_timeout"]

        def callback(job, connection, *_):
            record("timeout", min(patience(connection), patience(job.connection)))

        def handle(job, *_):
            callback(job, job.connection)

        on_success = on_failure = callback
    """)
    rq.config(rq=f"worker_class: {worker_class}, exception_handlers: [tasks.handle]")
    rq.enqueue("note, on_success=tasks.on_success")
    rq.enqueue("fail, 'oh', on_failure=tasks.on_failure")
    rq.run("--burst")
    assert [timeout > 400 for timeout in site.values("timeout")] == [True] * 3


def test_a_stopped_job_gets_on_stopped_alone(current_rq, site):
    rq = current_rq
    rq.tasks("""
        def on_stopped(job, connection):
            record("stopped", connection.connection_pool.connection_kwargs["socket_timeout"] > 400)
    """)
    rq.config("default: 1\nsimple: 1", "groups: {simple: {fork_per_job: false}}")
    rq.start()
    for name in ("default", "simple"):
        callbacks = "on_stopped=rq.Callback('tasks.on_stopped'), on_failure=tasks.on_failure"
        job = rq.enqueue(f"hold, {name!r}, {callbacks}", name)
        site.await_event("start", name)
        rq.ask(f"rq.command.send_stop_job_command(connection, {job!r})")
        rq.await_status(job, "stopped")
    assert (site.values("stopped"), site.values("failed")) == ([True, True], [])


def test_a_deleted_scheduled_job_is_not_overdue(rq, site):
    site.redis.zadd("rq:scheduled:default", {"deleted": time.time() - 3600})
    rq.start()
    rq.await_status(rq.ask("queue().enqueue_in(timedelta(0), tasks.note).id"), "finished")
    site.redis.zadd("rq:scheduled:default", {"deleted": time.time() - 3600})
    holds_for(1.5, lambda: rq.run("health"))


def test_a_start_that_redis_keeps_losing_is_logged_once_and_costs_no_worker(proxied):
    rq, site, proxy = proxied, proxied.site, proxied.site.server
    rq.config(settings="fork_per_job: false")
    workers = (pool := rq.start()).workers()
    for _ in range(2):
        proxy.lose_request(b"$7\r\nstarted")
    job = Queue(connection=site.redis).enqueue("tasks.hold", "a")
    site.await_event("start")
    proxy.lose_request(b"rq:execution:")
    site.open("a")
    rq.await_status(job.id, "finished")
    proxy.lose_request(b"rq:execution:")
    rq.await_status(Queue(connection=site.redis).enqueue("tasks.note").id, "finished")
    assert (len(proxy.lost), pool.workers()) == (4, workers)
    assert site.log().count(f"{job.id!r} was interrupted") == 1


def test_an_outcome_waits_while_redis_hovers_at_maxmemory(current_rq, site):
    rq = current_rq
    rq.tasks("""
        import jobpool.engines.rq.executor
        jobpool.engines.rq.executor.MOST_STORES = 2

        class Crowded(rq.SimpleWorker):
            def increment_successful_job_count(self, pipeline=None):
                record("try")
                super().increment_successful_job_count(pipeline)
                if not (SITE / "gate-room").exists():  # full for the outcome, but not for a probe
                    self.connection.config_set("maxmemory", 1)
                    execute = pipeline.execute

                    def execute_and_make_room():
                        try:
                            execute()
                        finally:
                            del pipeline.execute
                            self.connection.config_set("maxmemory", 0)

                    pipeline.execute = execute_and_make_room
    """)
    rq.config(rq="worker_class: tasks.Crowded")
    job = rq.enqueue("note, 1")
    rq.start()
    site.await_event("try", count=3)
    site.open("room")
    rq.await_status(job, "finished")
    assert site.values("note") == [1]


def test_a_horse_that_crashes_is_an_error(rq, site):
    rq.start()
    job, started = rq.hold("a")
    os.kill(started["pid"], signal.SIGSEGV)
    rq.await_status(job, "failed")
    assert re.search("(?i)error.*lost its work horse, which was killed by SIGSEGV", site.log())


def test_the_outcome_of_a_job_that_was_taken_back_is_dropped(rq, site):
    rq.start()
    job, _ = rq.hold("a")
    site.redis.delete("rq:jobpool:held")  # as recovery by another pool does
    site.redis.hset(f"rq:job:{job}", "status", "queued")
    site.open("a")
    site.await_log("its outcome is dropped")
    rq.await_status(rq.enqueue("note"), "finished")
    assert rq.status(job) == "queued"


def test_workers_are_named_as_rq_names_them(rq):
    rq.config("default: 2")
    rq.start().await_workers(2)
    names = rq.ask("[worker.name for worker in rq.Worker.all(connection=connection)]")
    assert [bool(re.fullmatch("[0-9a-f]{32}", name)) for name in {*names}] == [True, True]


@pytest.mark.matrix
@pytest.mark.parametrize(("ending", "status"), [("note()", "finished"), ("fail('no')", "failed")])
def test_a_connection_lost_while_the_pool_tests_it_repeats_no_job(current_rq, site, ending, status):
    """redis-py raises that outside its retries. No proxy can aim at so short a moment."""
    current_rq.tasks(f"""
        import redis, traceback

        def once():
            take = redis.ConnectionPool.get_connection

            def lost(*arguments, **options):
                if not any(each.name == "store_outcome" for each in traceback.extract_stack()):
                    return take(*arguments, **options)
                redis.ConnectionPool.get_connection = take
                raise redis.ConnectionError("Connection not ready")

            record("ran")
            redis.ConnectionPool.get_connection = lost
            {ending}
    """)
    current_rq.start()
    current_rq.await_status(current_rq.enqueue("once"), status)
    assert len(site.events("ran")) == 1
