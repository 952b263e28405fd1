"""Redis, or the way to it, fails under a working pool."""

import os
import signal
import threading

import pytest
from native.rig import (
    await_calm,
    await_failures,
    await_heartbeats,
    await_watcher,
    held,
    job,
    push_all,
    refusals,
    stat,
)

from support import free_port, holds_for, until

DURABLE = ("--appendonly", "yes", "--appendfsync", "always")
ENQUEUE = """
    try:
        jobs.note.enqueue("refused")
    except ConnectionError as error:
        print(type(error).__name__, error)
"""


def assert_enqueue_is_refused(site, cause=""):
    said = site.python(ENQUEUE)
    assert said.startswith("RedisUnavailable the enqueue of jobs.note was not confirmed")
    assert cause in said


def demote(server):
    server.client.replicaof("127.0.0.1", free_port())


def test_a_claim_whose_reply_is_lost_runs_once(remote, proxy):
    remote.start()
    await_watcher(remote)
    # An idle worker hears of a job in its look at the queue, and again in its claim.
    proxy.lose_reply(b"while idle")
    remote.push("note", "while idle")
    remote.await_event("note")

    remote.hold("gate")
    for _ in range(3):
        proxy.lose_reply(b"while busy")
    remote.push("note", "while busy")
    remote.open("gate")
    await_calm(remote)
    assert remote.values("note") == ["while idle", "while busy"]
    assert (len(proxy.lost), stat(remote, "processed")) == (4, 3)


def test_a_failure_is_recorded_once_whether_its_report_or_the_reply_is_lost(remote, proxy):
    remote.start()
    remote.hold("gate")
    push_all(remote, [job("fail", "request"), job("fail", "reply"), job("note", "next")])
    proxy.lose_request(b'"error":"request"')
    proxy.lose_reply(b'"next"')
    remote.open("gate")
    await_calm(remote)
    assert [failure["error"] for failure in remote.failures()] == ["request", "reply"]
    assert (len(proxy.lost), stat(remote, "failed"), remote.values("note")) == (2, 2, ["next"])


@pytest.mark.full
def test_a_connection_that_goes_silent_is_given_up(remote, proxy):
    remote.config("idle: 1\nbusy: 1")
    remote.start()
    remote.hold("gate", queue="busy")
    for queue in ("idle", "busy"):
        proxy.lose_reply(f"to the {queue}".encode(), silently=True)
        remote.push("note", f"to the {queue}", queue=queue)
    remote.open("gate")
    await_calm(remote)
    assert sorted(remote.values("note")) == ["to the busy", "to the idle"]
    assert len(proxy.lost) == 2


def test_a_job_behind_a_hanging_connection_goes_to_another_worker(site, remote, proxy):
    remote.config("default: 1\nsettings: {recover_after: 1s}")
    remote.start("--redis", f"{proxy.url}?socket_timeout=600")
    remote.hold("gate")
    proxy.lose_reply(b"stranded", silently=True)
    remote.push("note", "stranded")
    remote.open("gate")
    until(lambda: proxy.lost)
    site.start()
    site.await_event("note", "stranded")
    assert remote.values("note") == []


def test_no_job_is_lost_or_repeated_while_connections_keep_dropping(remote, proxy):
    remote.config('"a,b": 3')
    remote.start()
    done = threading.Event()

    def keep_cutting():
        while not done.wait(0.03):
            proxy.cut()

    threading.Thread(target=keep_cutting, daemon=True).start()
    try:
        for start in range(0, 2000, 100):
            push_all(remote, [job("note", start + n) for n in range(100)], "ab"[start % 200 > 0])
            until(lambda start=start: stat(remote, "processed") >= start)
    finally:
        done.set()
    await_calm(remote)
    assert sorted(remote.values("note")) == list(range(2000))
    assert stat(remote, "processed") == 2000


def test_a_restart_is_logged_once_and_what_ended_meanwhile_is_reported(new_server, new_site):
    server = new_server(*DURABLE).start()
    site = new_site(server)
    site.config("default: 4")
    site.app("@app.job\ndef hold_and_fail(gate): hold(gate); fail(gate)")
    pool = site.start()
    workers = pool.workers()
    site.hold("good"), site.push("hold_and_fail", "bad"), site.await_event("start", "bad")
    server.stop()
    site.open("good", "bad")
    site.await_log("held up")
    assert_enqueue_is_refused(site, str(server.port))
    server.start()
    site.await_log("works again")
    site.push("note")
    await_calm(site)
    assert (len(site.events("start")), len(site.events("note"))) == (2, 1)
    assert [failure["error"] for failure in site.failures()] == ["bad"]
    assert pool.workers() == workers
    complaints = [line for line in site.log().splitlines() if str(server.port) in line]
    assert len(complaints) == 1, complaints


def test_workers_register_anew_with_a_redis_that_comes_back_empty(site):
    site.config("default: 2")
    site.start()
    site.hold("gate")
    site.server.stop()
    site.server.start()
    site.push("note")
    site.await_event("note")
    site.open("gate")
    until(lambda: site.redis.scard("resque:workers") == 2)
    await_calm(site)


def test_workers_wait_while_redis_is_loading(new_server, new_site):
    server = new_server("--loading-process-events-interval-bytes", "1024").start()
    site = new_site(server)
    workers = site.start().workers()
    site.redis.mset({f"ballast{n}": os.urandom(1024) for n in range(300)})
    site.redis.save()
    server.stop()
    server.options += ("--key-load-delay", "3000")
    server.start()
    assert refusals(site, "LOADING") > 0
    site.push("note")
    assert {site.await_event("note")["pid"]} == workers


@pytest.mark.full
def test_workers_wait_while_redis_is_read_only(site):
    site.config("default: 2")
    workers = site.start().workers()
    site.hold("gate")
    demote(site.server)
    site.open("gate")
    site.await_log("read only")
    assert_enqueue_is_refused(site, "read only")
    site.redis.replicaof("NO", "ONE")
    site.push("note")
    assert site.await_event("note")["pid"] in workers
    await_calm(site)
    assert (len(site.events("start")), stat(site, "processed")) == (1, 2)


def test_no_worker_goes_on_watching_a_demoted_master(remote, proxy, new_server):
    """As when a failover moves a name, and leaves the old server's connections open."""
    remote.start()
    await_watcher(remote)
    remote.hold("gate")
    old, proxy.server = proxy.server, new_server().start()
    demote(old)
    remote.redis = proxy.server.client
    remote.open("gate")
    await_watcher(remote)
    remote.push("note")
    remote.await_event("note")


@pytest.mark.full
def test_workers_drain_the_backlog_that_filled_redis(site):
    site.config("default: 2")
    site.app("@app.job(retries=1)\ndef retry(): record('try'); raise jobpool.Retry(0)")
    pool = site.start()
    victim = site.hold("killed")
    site.hold("gate")
    push_all(site, [job("fail", "no"), job("retry"), *(job("note", n) for n in range(300))])
    site.redis.config_set("maxmemory", 1)
    assert_enqueue_is_refused(site, "maxmemory")
    os.kill(victim, signal.SIGKILL)
    site.await_event("start", "killed", count=2)
    site.open("gate", "killed")
    assert len(await_failures(site, 2)) == len(site.events("try")) == 2
    await_calm(site)
    assert sorted(site.values("note")) == list(range(300))
    await_heartbeats(site)
    site.redis.config_set("maxmemory", 0)
    site.push("note", "room again")
    assert site.await_event("note", "room again")["pid"] in pool.workers()
    assert "held up" not in site.log()


def test_a_policy_that_may_evict_jobs_is_named_at_the_start(new_server, new_site):
    site = new_site(new_server("--maxmemory-policy", "allkeys-lru").start())
    site.start()
    site.await_log("may evict jobs (maxmemory-policy allkeys-lru)")


@pytest.mark.full
def test_term_works_in_an_outage_and_the_next_pool_repeats_no_finished_job(remote, proxy):
    remote.config("default: 2")
    pool = remote.start()
    remote.hold("gate")
    proxy.disconnect()
    pool.signal(signal.SIGTERM)
    remote.open("gate")
    assert pool.wait() == 0
    assert len(held(remote)) == 1
    proxy.reconnect()
    remote.start()
    await_calm(remote)
    assert (len(remote.events("start")), stat(remote, "processed")) == (1, 1)


@pytest.mark.full
def test_a_stalled_redis_costs_no_job_and_holds_up_no_enqueue_for_good(site):
    site.config("default: 2\nsettings: {recover_after: 2s}")
    site.start()
    site.hold("ends"), site.hold("stays")
    site.push("note", "queued")
    site.server.process.send_signal(signal.SIGSTOP)
    site.open("ends")
    assert_enqueue_is_refused(site, "Timeout")
    site.server.process.send_signal(signal.SIGCONT)
    site.await_event("note", "queued")
    site.open("stays")
    await_calm(site)
    assert sorted(site.values("start")) == ["ends", "stays"]
    assert len(site.events("note", "queued")) == 1


@pytest.fixture
def two_pools(site, remote):
    """The remote one runs a job, which the other would take back if it fell silent."""
    for each in (site, remote):
        each.config("default: 1\nsettings: {recover_after: 3s}")
    remote.start()
    remote.hold("gate")
    site.start()


def assert_nothing_is_recovered_before_the_living_can_beat(site, proxy):
    await_heartbeats(site, 2)
    proxy.reconnect()
    holds_for(1, lambda: not site.events("start") and not site.waiting())
    assert len(held(site)) == 1


@pytest.mark.full
@pytest.mark.usefixtures("two_pools")
def test_nobody_recovers_anything_just_after_a_long_outage(site, proxy):
    site.redis.save()
    proxy.disconnect()
    site.server.stop()
    holds_for(3.2, lambda: not site.events())
    site.server.start()
    assert_nothing_is_recovered_before_the_living_can_beat(site, proxy)


@pytest.mark.full
@pytest.mark.usefixtures("two_pools")
def test_nobody_recovers_anything_just_after_a_restart_from_an_old_snapshot(site, proxy):
    site.redis.save()
    holds_for(3.2, lambda: not site.events("start"))
    proxy.disconnect()
    site.server.stop()
    site.server.start()
    assert_nothing_is_recovered_before_the_living_can_beat(site, proxy)
