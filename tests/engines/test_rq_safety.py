"""No signal, death or outage loses an RQ job."""

import os
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from engines.conftest import RqApp
from native.rig import kill_host
from rq import Queue

from support import Pool, alive, holds_for, until
from support.proxy import Proxy

# Stops in the gap where stock RQ has the job in no queue and no registry.
DAWDLER = """
    class Dawdler(rq.Worker):
        def execute_job(self, job, queue):
            hold("gap")
            super().execute_job(job, queue)
"""


@pytest.mark.matrix
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_between_the_pop_and_the_bookkeeping(rq, site, number):
    rq.tasks(DAWDLER)
    rq.config('"high,default": 1', rq="worker_class: tasks.Dawdler")
    rq.start()
    job = rq.enqueue("note, 1")
    os.kill(site.await_event("start", "gap")["pid"], number)
    site.open("gap")
    rq.await_status(job, "finished")
    assert site.values("note") == [1]


@pytest.mark.matrix
def test_term_to_every_process_lets_the_job_finish(rq, site, worker_class):
    pool = rq.start()
    job, started = rq.hold("a")
    later = rq.enqueue("note")
    for pid in {pool.pid, pool.housekeeper(), started["pid"], *pool.workers()}:
        os.kill(pid, signal.SIGTERM)
    site.await_log("stopping")
    site.open("a")
    assert pool.wait() == 0
    assert (rq.status(job), rq.waiting(), site.values("start")) == ("finished", [later], ["a"])


@pytest.mark.matrix
def test_the_deadline_of_term_puts_the_job_back_and_counts_nothing(rq, site, worker_class):
    rq.config(
        settings="shutdown_timeout: 0.1",
        rq=f"worker_class: {worker_class}, exception_handlers: [tasks.handler]",
    )
    pool = rq.start()
    job, started = rq.hold("a", "True, on_failure=tasks.on_failure, retry=rq.Retry(max=1)")
    later = rq.enqueue("note")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert (rq.waiting(), rq.status(job), rq.loose_ends()) == ([job, later], "queued", [])
    assert [event["kind"] for event in site.events()] == ["start", "unwound"]
    assert site.redis.hmget(f"rq:job:{job}", "retries_left", "jobpool_deaths") == [b"1", b"0"]
    until(lambda: not alive(started["child"]))


def test_a_killed_worker_takes_its_horse_along_and_the_job_runs_again(rq, site):
    rq.start()
    job, first = rq.hold("a", "True")
    os.kill(first["parent"], signal.SIGKILL)
    second = site.await_event("start", "a", count=2)
    assert not alive(first["pid"])
    until(lambda: not alive(first["child"]))
    site.open("a")
    rq.await_status(job, "finished")
    until(lambda: not rq.loose_ends())
    assert rq.ask("[w.pid for w in rq.Worker.all(connection=connection)]") == [second["parent"]]


@pytest.mark.matrix
def test_a_job_that_kills_its_worker_is_delivered_three_times(rq, site, worker_class):
    rq.start()
    job = rq.enqueue("kill_worker, on_failure=tasks.on_failure, retry=rq.Retry(max=5)")
    assert "delivered 3 times, and the last worker was killed by SIGKILL" in rq.failure(job)
    assert (site.values("start"), site.values("failed")) == (["killer"] * 3, ["WorkerLost"])


def test_a_job_that_no_worker_can_even_load_ends_as_failed(current_rq, site):
    job = current_rq.enqueue("note")
    site.redis.hset(f"rq:job:{job}", "created_at", "no date")
    after = current_rq.enqueue("note, 'after'")
    current_rq.start()
    current_rq.await_status(after, "finished")
    assert site.redis.zrange("rq:failed:default", 0, -1) == [job.encode()]


@pytest.mark.matrix
def test_usr1_aborts_and_usr2_pauses(rq, site, worker_class):
    pool = rq.start()
    workers = pool.workers()
    job, _ = rq.hold("a", "retry=rq.Retry(max=3)")
    pool.signal(signal.SIGUSR1)
    assert "JobAborted" in rq.failure(job)

    pool.signal(signal.SIGUSR2)
    pool.await_workers(1, "Paused")
    later = rq.enqueue("note")
    holds_for(0.2, lambda: rq.waiting() == [later])
    pool.signal(signal.SIGCONT)
    rq.await_status(later, "finished")
    assert pool.workers() == workers


def test_a_job_that_swallows_its_interruption_is_not_finished(rq, site, worker_class):
    rq.config(settings="shutdown_timeout: 0.1", rq=f"worker_class: {worker_class}")
    pool = rq.start()
    aborted, stopped = rq.enqueue("shrug, 'a'"), rq.enqueue("shrug, 'b'")
    site.await_event("start", "a")
    pool.signal(signal.SIGUSR1)
    assert "JobAborted" in rq.failure(aborted)
    site.await_event("start", "b")
    pool.signal(signal.SIGTERM)
    pool.wait()
    assert rq.waiting() == [stopped]


@pytest.mark.matrix
def test_a_timeout_ends_a_subprocess_in_a_session_of_its_own(rq, site, worker_class):
    rq.start()
    job, started = rq.hold("a", "True, True, job_timeout=1")
    assert "JobTimeoutException" in rq.failure(job)
    until(lambda: not alive(started["child"]))


@pytest.mark.full
def test_a_job_that_swallows_its_timeout_is_killed_and_fails(rq, site):
    rq.start()
    job = rq.enqueue("stubborn, 'a', job_timeout=1")
    assert "timeout of 1 s, did not end, and was killed" in rq.failure(job)
    (started,) = site.events("start")
    assert not alive(started["pid"])


def test_another_pool_takes_back_the_job_of_a_dead_host_only(rq, site):
    rq.config(settings="recover_after: 2s")
    first = rq.start("--appname", "first")
    job, started = rq.hold("a")
    site.pidfile = site.path / "second.pid"
    rq.start("--appname", "second")
    holds_for(3, lambda: site.values("start") == ["a"])
    doomed = [first.pid, first.housekeeper(), started["parent"], started["pid"]]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in doomed:
            if alive(pid):
                os.kill(pid, number)
    site.await_event("start", "a", count=2)
    rq.ask("queue().started_job_registry.cleanup(tasks.time.time() + 3600)")  # as RQ would by then
    assert rq.status(job) == "started"
    assert all(0 < site.redis.ttl(worker) < 600 for worker in site.redis.smembers("rq:workers"))
    site.open("a")
    rq.await_status(job, "finished")


def test_workers_and_a_running_job_outlast_a_restart_of_redis(rq, site, server):
    rq.config("default: 2", rq="job_monitoring_interval: 1")
    pool = rq.start()
    workers = pool.await_workers(2)
    job, _ = rq.hold("a")
    site.redis.save()
    server.stop()
    site.await_log("is held up")
    holds_for(1.2, lambda: pool.workers() == workers)
    server.start()
    rq.await_status(rq.enqueue("note"), "finished")
    site.open("a")
    rq.await_status(job, "finished")
    assert (pool.workers(), site.values("start")) == (workers, ["a"])

    server.stop()
    pool.signal(signal.SIGQUIT)
    until(lambda: not any(map(alive, workers)))


def test_a_job_that_ends_in_an_outage_is_recorded_after_it(rq, site, server, worker_class):
    pool = rq.start()
    workers = pool.workers()
    job, _ = rq.hold("a", "on_success=tasks.on_success, on_failure=tasks.on_failure")
    site.redis.save()
    server.stop()
    site.open("a")
    site.await_log(f"recording RQ job {job!r} is held up")
    server.start()
    rq.await_status(job, "finished")
    assert [event["kind"] for event in site.events()] == ["start", "unwound", "end", "succeeded"]
    assert pool.workers() == workers


def test_a_stop_ends_the_wait_to_record_a_job_and_counts_nothing(rq, site):
    rq.config(settings="shutdown_timeout: 0.1")
    pool = rq.start()
    job, _ = rq.hold("a", "on_failure=tasks.on_failure")
    site.redis.config_set("maxmemory", 1)
    site.open("a")
    site.await_log(f"recording RQ job {job!r} is held up")
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    assert (rq.waiting(), site.values("failed")) == ([job], [])
    assert site.redis.hget(f"rq:job:{job}", "jobpool_deaths") == b"0"


def test_a_server_that_is_away_holds_up_no_other(current_rq, site, new_server):
    rq, other = current_rq, new_server().start()
    rq.config("far: 1\ndefault: 1", f"groups: {{far: {{rq: {{url: '{other.url}'}}}}}}")
    pool = rq.start()
    _, started = rq.hold("a")
    (far,) = pool.workers() - {started["parent"]}
    other.stop()
    os.kill(far, signal.SIGKILL)
    until(lambda: pool.workers() - {far, started["parent"]})
    os.kill(started["parent"], signal.SIGKILL)
    site.await_log("was killed by SIGKILL (signal 9); it is back in its queue")


def test_a_class_that_hands_its_jobs_off_loses_none(current_rq, site):
    rq = current_rq
    rq.tasks("""
        class Later(rq.SimpleWorker):
            def execute_job(self, job, queue):
                if job.args == ("skip",):
                    job.cancel()
    """)
    rq.config(rq="worker_class: tasks.Later")
    skipped, job = rq.enqueue("note, 'skip'"), rq.enqueue("note")
    pool = rq.start()
    site.await_log("execute_job returned before its job ran")
    pool.signal(signal.SIGQUIT)
    pool.wait()
    assert (rq.status(skipped), rq.waiting()) == ("canceled", [job])


def test_a_full_redis_loses_no_job(rq, site):
    pool = rq.start()
    pool.signal(signal.SIGUSR2)
    (worker,) = pool.await_workers(1, "Paused")
    job = rq.enqueue("note")
    site.redis.config_set("maxmemory", 1)
    pool.signal(signal.SIGCONT)
    site.await_log("used memory > 'maxmemory'")
    assert (rq.waiting(), pool.workers()) == ([job], {worker})
    rq.run("reload")  # so workers can boot meanwhile
    site.redis.config_set("maxmemory", 0)
    rq.await_status(job, "finished")
    assert site.redis.scard("rq:workers") == 1


def test_jobs_wait_while_redis_takes_no_more_clients(rq, site):
    rq.start()
    rq.await_status(rq.enqueue("note, 'first'"), "finished")
    site.redis.config_set("maxclients", 1)
    jobs = [rq.enqueue(f"note, {number}") for number in range(20)]
    site.await_log("is held up")
    site.redis.config_set("maxclients", 1000)
    for job in jobs:
        rq.await_status(job, "finished")
    assert site.values("note") == ["first", *range(20)]


@pytest.mark.full
def test_a_worker_leaves_connections_that_have_gone_silent(new_site, server):
    with Proxy(server) as proxy:
        rq = RqApp(site := new_site(proxy), Path(sys.executable).parent)
        rq.config(settings="fork_per_job: false")
        pool = rq.start()
        rq.await_status(rq.enqueue("note, 1"), "finished")
        proxy.silence()
        job = Queue(connection=server.client).enqueue("tasks.note", 2)
        rq.await_status(job.id, "finished")
        proxy.silence()
        pool.signal(signal.SIGQUIT)
        assert (pool.wait(), site.values("note")) == (0, [1, 2])


def test_a_job_may_block_on_its_connection_for_longer_than_the_pool_would(current_rq, site):
    current_rq.tasks("""
        def timeout():
            options = rq.get_current_job().connection.connection_pool.connection_kwargs
            record("timeout", options["socket_timeout"])
    """)
    current_rq.ask("queue().enqueue('tasks.timeout').id")
    current_rq.run("--burst")
    assert site.values("timeout")[0] > 400


def test_a_dead_hosts_job_is_taken_back_after_the_clock_was_set_back(current_rq, site):
    rq, tomorrow = current_rq, time.time() + 86400
    rq.config(settings="recover_after: 1s")
    rq.start()
    _, started = rq.hold("a")
    kill_host(site)
    (worker,) = site.redis.zrange("rq:jobpool:leases", 0, -1)
    site.redis.zadd("rq:jobpool:leases", {worker: tomorrow})
    site.redis.hset("rq:jobpool:steady", mapping={"since": tomorrow, "last": tomorrow})
    rq.start("--appname", "another host")
    assert site.await_event("start", "a", count=2)["pid"] != started["pid"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--cluster-enabled", "yes"), "cluster mode"),
        (("--rename-command", "BLMOVE", ""), "BLMOVE"),
        (("--rename-command", "EVALSHA", ""), "EVALSHA"),
    ],
)
def test_a_server_that_will_not_do_is_refused(new_site, new_server, options, cause):
    rq = RqApp(new_site(new_server(*options).start()), Path(sys.executable).parent)
    assert cause in rq.run(status=1).stderr


def test_a_server_that_evicts_is_warned_of(current_rq, site):
    site.redis.config_set("maxmemory-policy", "allkeys-lru")
    current_rq.start()
    site.await_log("may evict jobs")


def test_a_horse_has_its_own_connections_and_none_of_the_workers(rq, site):
    rq.tasks(f"""
        import socket, jobpool
        app, sockets = jobpool.App(), []

        @app.after_fork
        def connect(worker):
            sockets.append(socket.create_connection(("127.0.0.1", {site.server.port})))

        def peek():
            sockets[0].setblocking(False)
            record("read", sockets[0].recv(1).decode())  # a live one would raise
            sockets[-1].sendall(b"PING\\r\\n")
            record("read", sockets[-1].recv(5).decode())
    """)
    rq.ask("queue().enqueue('tasks.peek').id")
    rq.run("--burst")
    assert site.values("read") == ["", "+PONG"]


def test_a_hook_cannot_take_term_from_a_horse(rq, site):
    rq.tasks("""
        import jobpool
        app = jobpool.App()
        app.after_fork(lambda worker: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    """)
    rq.start()
    job, started = rq.hold("a")
    os.kill(started["pid"], signal.SIGTERM)
    site.open("a")
    rq.await_status(job, "finished")


@pytest.mark.parametrize(
    "deploys", [4, pytest.param(200, marks=[pytest.mark.full, pytest.mark.timeout(1800)])]
)
def test_reloads_and_swaps_in_a_backlog_run_each_job_once(rq, site, deploys):
    rq.config(
        '"a,b,c": 2\nc: 1',
        "groups: {c: {rq: {worker_class: rq.SimpleWorker}}}",
        "logging_level: warning",
    )
    rq.start()
    total = 0
    for deploy in range(deploys):
        while sum(len(rq.waiting(name)) for name in "abc") < 150:
            numbers = range(total, total := total + 60)
            rq.ask(f"[queue('abc'[n % 3]).enqueue(tasks.note, n).id for n in {numbers}]")
        rq.run("swap" if deploy % 4 == 3 else "reload")
    until(lambda: not any(map(rq.waiting, "abc")))
    Pool(site.pid()).signal(signal.SIGQUIT)
    until(lambda: not rq.loose_ends())
    assert Counter(site.values("note")) == Counter(range(total))


@pytest.mark.full
def test_a_hook_that_fails_in_the_horse_costs_no_job_and_fails_health(current_rq, site):
    rq = current_rq
    rq.tasks("""
        import jobpool
        app = jobpool.App()

        @app.after_fork
        def connect(worker):
            if os.getpid() != worker.pid and not (SITE / "gate-database").exists():
                raise OSError("the database is down")
    """)
    rq.start()
    job = rq.enqueue("note, 1, on_failure=tasks.on_failure")
    until(lambda: "the database is down" in rq.run("health", status=None).stdout)
    assert site.log().count("is held up") == 1
    site.open("database")
    rq.await_status(job, "finished")
    assert [event["kind"] for event in site.events()] == ["note"]


def test_term_to_a_jobs_subprocess_too_puts_the_job_back(rq, site, worker_class):
    rq.tasks("""
        def convert():
            subprocess.run(["sh", "-c", "touch running; exec sleep 600"], check=True)
    """)
    pool = rq.start()
    job = rq.ask("queue().enqueue('tasks.convert').id")
    until((site.path / "running").exists)
    for process in [psutil.Process(pool.pid), *psutil.Process(pool.pid).children(recursive=True)]:
        process.terminate()
    assert pool.wait() == 0
    assert (rq.waiting(), rq.status(job)) == ([job], "queued")


def test_status_tells_of_a_suspension_and_of_a_full_redis(current_rq, site):
    rq = current_rq
    rq.start()
    rq.ask("rq.suspension.suspend(connection)")
    assert "`rq resume` lifts that" in rq.run("resume", status=1).stderr
    site.redis.config_set("maxmemory", 1)
    assert "at or over its maxmemory" in rq.run("health", status=1).stdout
