"""No trouble is silent: `status`, `health` and the log say why jobs do not start."""

import os
import signal

import pytest
import rq

from jobpool.monitor.stalls import STALL
from support import holds_for, until

HANGS_ON_A_SIGNAL = """
    import signal

    @app.after_fork
    def hang_on_a_signal(worker):
        def hang(*_):
            if worker.group == "default":
                worker.cause = "Redis says no"
            record("hanging")
            while not is_open("mended"):
                time.sleep(0.01)
            worker.cause = ""

        signal.signal(signal.SIGVTALRM, hang)
"""

LINGERS = """
    import asyncio

    @app.job
    async def linger():
        record("start")
        await asyncio.sleep(600)
"""


def health(site):
    return site.run("health", status=None).stdout


@pytest.mark.full
def test_free_workers_that_start_nothing_fail_health_in_every_engine(site, status):
    site.config("default: 1\nmail: 1\nsettings: {groups: {mail: {engine: rq}}}")
    site.app(HANGS_ON_A_SIGNAL)
    for pid in site.start().await_workers(2, "Waiting"):
        os.kill(pid, signal.SIGVTALRM)
    site.await_event("hanging", count=2)
    for _ in range(3):
        site.push("note")
        rq.Queue("mail", connection=site.redis).enqueue("os.getpid")

    native = "jobs wait in default, but the free workers of default start none: Redis says no"
    site.await_log(native)
    site.await_log("jobs wait in mail, but the free workers of mail start none")
    assert native in site.run("health", status=1).stdout
    assert len(status()["problems"]) == 2
    site.run("health", "--live")
    site.open("mended")
    until(lambda: health(site) == "ok\n")


@pytest.mark.full
def test_an_async_worker_with_room_that_is_refused_its_claims_fails_health(site):
    site.config("default: 1\nsettings: {concurrency: 5}")
    site.app(LINGERS)
    site.start()
    site.push("linger")
    site.await_event("start")
    site.redis.rpush("resque:pause-all-workers", "of a type that fails every claim")
    site.push("linger")
    until(lambda: "the free workers of default start none" in health(site))


def test_a_pause_in_redis_is_a_note_and_resume_says_how_to_lift_it(site, status):
    site.redis.set("resque:pause-all-workers", "true")
    site.start()
    site.push("note")
    assert ": paused, healthy" in site.run("status").stdout
    [note] = status()["notes"]
    assert "`DEL resque:pause-all-workers`" in note
    done = site.run("resume", status=1)
    assert "resumed" not in done.stdout + done.stderr
    assert note in done.stderr

    site.redis.delete("resque:pause-all-workers")
    site.await_event("note")
    assert site.run("resume").stdout == "resumed\n"
    assert status()["notes"] == []


@pytest.mark.full
@pytest.mark.parametrize("info", ["+info", "-info"])
def test_a_full_redis_is_named(site, status, info):
    site.start()
    site.redis.execute_command("ACL", "SETUSER", "default", info)
    site.redis.set("ballast", bytes(11 << 20))
    site.redis.config_set("maxmemory", "10mb")
    said = "is at or over its maxmemory"
    site.await_log(said)
    assert said in site.run("health", status=1).stdout
    assert (" of 10.00M)" in status()["problems"][0]) == (info == "+info")
    site.redis.delete("ballast")
    until(lambda: health(site) == "ok\n")
    assert site.log().count(said) == 1


@pytest.mark.full
def test_a_plain_job_that_waits_for_a_worker_busy_with_async_jobs_is_no_stall(site):
    site.config("default: 1\nsettings: {concurrency: 5}")
    site.app(LINGERS)
    site.start()
    site.push("linger")
    site.await_event("start")
    site.push("note")
    holds_for(2 * STALL, lambda: health(site) == "ok\n")
