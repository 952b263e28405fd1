"""A worker, a pool or a host dies under its jobs."""

import json
import os
import signal

import pytest
from native.rig import (
    await_calm,
    await_failures,
    await_heartbeats,
    await_watcher,
    held,
    job,
    kill_host,
    stat,
    worker_ids,
)

from support import alive, holds_for, until

SPAWNER = """
    import psutil, subprocess

    @app.job
    def spawn():
        earlier = SITE / "child"
        if earlier.exists():
            try:
                return record("again", psutil.Process(int(earlier.read_text())).status())
            except psutil.NoSuchProcess:
                return record("again", "gone")
        earlier.write_text(str(subprocess.Popen(["sleep", "600"]).pid))
        hold("never")
"""


def quick_to_recover(count=1):
    return f"default: {count}\nsettings: {{recover_after: 2s}}"


def test_a_killed_workers_job_is_next_in_its_queue_with_its_bytes_unharmed(site):
    pool = site.start()
    site.redis.rpush("resque:queue:default", job("hold", "gate", extra=[[], 2**70]))
    victim = site.await_event("start")["pid"]
    site.push("note", "behind")
    pool.signal(signal.SIGUSR2)
    os.kill(victim, signal.SIGKILL)
    until(lambda: len(site.waiting()) == 2)
    assert site.waiting()[0]["extra"] == [[], 2**70]
    assert not any(f":{victim}:" in name for name in worker_ids(site))
    site.open("gate")
    pool.signal(signal.SIGCONT)
    site.await_event("note")
    assert [event["kind"] for event in site.events()] == ["start", "start", "end", "note"]
    assert (site.failures(), stat(site, "failed")) == ([], 0)


@pytest.mark.matrix
@pytest.mark.parametrize("fork_per_job", ["false", "true"])
def test_a_dead_workers_processes_are_gone_before_its_job_runs_again(site, fork_per_job):
    site.config(f"default: 2\nsettings: {{fork_per_job: {fork_per_job}}}")
    site.app(SPAWNER)
    pool = site.start()
    site.push("spawn")
    runner = site.await_event("start")["pid"]
    os.kill(os.getpgid(runner), signal.SIGKILL)
    assert site.await_event("again")["value"] in ("gone", "zombie")
    assert not alive(runner)
    pool.await_workers(2, "Waiting")


@pytest.mark.matrix
@pytest.mark.parametrize("fork_per_job", ["false", "true"])
def test_a_job_that_always_kills_its_worker_fails_after_three_deliveries(site, fork_per_job):
    site.config(f"default: 1\nsettings: {{fork_per_job: {fork_per_job}}}")
    site.app("""
        @app.job(retries=5)
        def die(how):
            record("die", how)
            os._exit(7) if how == "exit" else os.kill(os.getpid(), 9)
    """)
    for how in ("exit", "signal"):
        site.push("die", how)
    site.push("note")
    site.start()
    site.await_event("note")
    first, second = await_failures(site, 2)
    assert sorted(site.values("die")) == ["exit"] * 3 + ["signal"] * 3
    errors = {failure["payload"]["args"][0]: failure["error"] for failure in (first, second)}
    assert "status 7" in errors["exit"]
    assert "SIGKILL" in errors["signal"]
    assert first["exception"] == "WorkerDied"
    assert "did not start" not in site.log()


def test_a_death_that_cannot_be_recorded_holds_up_no_other(site):
    site.app("die = app.job(name='jobs.die')(lambda: os._exit(1))")
    site.redis.set("resque:failed", "not a list")
    site.start()
    site.push("die")
    site.await_log("WRONGTYPE")
    os.kill(site.hold("job"), signal.SIGKILL)
    site.await_event("start", "job", count=2)
    site.redis.delete("resque:failed")
    await_failures(site)
    site.await_log("works again")
    assert site.log().count("jobs.die lost its worker") == 3


def test_a_restart_in_the_same_run_directory_has_the_jobs_back_at_once(site):
    site.config("default: 2\nsettings: {recover_after: 1h}")
    site.start()
    site.hold("one"), site.hold("two")
    dead = worker_ids(site)
    kill_host(site)
    site.open("one", "two")
    site.start()
    site.await_event("end", count=2)
    await_calm(site)
    assert sorted(site.values("start")) == ["one", "one", "two", "two"]
    until(lambda: not worker_ids(site) & dead)


def test_another_pool_takes_back_the_jobs_of_a_dead_host(site, new_site):
    other = new_site(site.server, "other")
    for each in (site, other):
        each.config(quick_to_recover())
    site.start()
    site.hold("gate")
    [dead] = worker_ids(site)
    other.open("gate")
    other.start()
    kill_host(site)
    other.await_event("end", "gate")
    await_calm(site)
    assert dead not in worker_ids(site)
    assert not [key for key in site.redis.scan_iter() if dead.encode() in key]
    assert not site.redis.hexists("resque:workers:heartbeat", dead)
    other.await_log("gone silent")


@pytest.mark.full
def test_an_orphan_that_still_works_keeps_its_job_across_a_restart(site):
    site.config(quick_to_recover(2))
    pool = site.start()
    orphan, housekeeper = site.hold("gate"), pool.housekeeper()
    pool.signal(signal.SIGKILL)
    os.kill(housekeeper, signal.SIGKILL)
    pool.wait()
    site.start()
    holds_for(3, lambda: len(site.events("start")) == 1)
    site.open("gate")
    assert site.await_event("end")["pid"] == orphan
    await_calm(site)
    assert (len(site.events("start")), stat(site, "processed")) == (1, 1)


@pytest.mark.full
def test_a_job_that_holds_the_gil_runs_once_whatever_the_hosts_clocks_say(site, new_site):
    skewed = """
        import ctypes

        true_time = time.time
        time.time = lambda: true_time() + {}

        @app.job
        def hog():
            record("hog")
            ctypes.PyDLL(None).sleep(4)
    """
    other = new_site(site.server, "other")
    for each, skew in ((site, -600), (other, 600)):
        each.config(quick_to_recover())
        each.app(skewed.format(skew))
    site.start(), other.start()
    # Containers may share a hostname and process ids, so neither may be what tells workers apart.
    assert len({name.partition(":")[0] for name in worker_ids(site)}) == 2
    site.push("hog")
    until(lambda: stat(site, "processed"))
    assert len(site.events("hog") + other.events("hog")) == 1
    assert not held(site)


def test_the_late_answer_of_a_worker_that_was_given_up_on_changes_nothing(site, remote, proxy):
    for each in (site, remote):
        each.config(quick_to_recover())
    remote.start()
    remote.hold("gate")
    site.start()
    proxy.disconnect()
    site.await_event("start", "gate")
    remote.open("gate")
    remote.await_event("end")
    proxy.reconnect()
    site.push("note")
    remote.await_event("note")  # so its answer has arrived
    until(lambda: len(held(site)) == 1)
    assert json.loads(held(site)[0])["args"] == ["gate"]
    assert stat(site, "processed") == 1


def test_a_phantom_under_a_live_worker_is_put_back_and_its_real_job_left_alone(site):
    """As after a failover to a replica that had seen the claim and not the acknowledgement."""
    site.config(quick_to_recover())
    site.start()
    site.hold("first")
    [key] = site.redis.keys("resque:jobpool:held:*")
    claim = site.redis.hgetall(key)
    site.open("first")
    site.hold("second")
    site.redis.hset(key, mapping=claim)
    until(site.waiting)
    await_heartbeats(site, 2)
    assert [waiting["args"] for waiting in site.waiting()] == [["first"]]
    assert [json.loads(raw)["args"] for raw in held(site)] == [["second"]]


def test_a_job_claimed_for_a_frozen_worker_is_put_back_and_runs_once(site):
    site.config(quick_to_recover())
    [worker] = site.start().workers()
    await_watcher(site)
    os.kill(worker, signal.SIGSTOP)
    site.push("note")
    until(lambda: held(site))
    until(site.waiting)
    os.kill(worker, signal.SIGCONT)  # the job lies in its socket, and it must not run that copy
    await_calm(site)
    assert (len(site.events("note")), stat(site, "processed")) == (1, 1)


def test_another_worker_takes_over_the_watch_from_a_dead_one(site):
    site.config("default: 2")
    pool = site.start()
    for number in range(4):
        victim = min(pool.await_workers(2, "Waiting"))
        os.kill(victim, signal.SIGKILL)
        site.push("note", number)
        site.await_event("note", number)
        await_calm(site)
        until(lambda victim=victim: victim not in pool.workers())
    assert site.values("note") == [0, 1, 2, 3]


def test_an_orphans_death_is_settled_though_no_manager_is_left(site):
    site.app(SPAWNER)
    pool = site.start()
    site.push("spawn")
    orphan = site.await_event("start")["pid"]
    pool.signal(signal.SIGKILL)
    pool.wait()
    os.kill(orphan, signal.SIGKILL)
    until(lambda: not site.processes())
    assert ([waiting["class"] for waiting in site.waiting()], held(site)) == (["jobs.spawn"], [])
