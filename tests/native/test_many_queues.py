"""A glob that matches so many queues that a claim names only those that may have jobs."""

import json

import pytest
from native.rig import await_calm, await_watcher, calls, job, push_all

from jobpool.engines.claiming.shortlist import Shortlist
from support import holds_for, until

QUEUES = [f"q{n:04}" for n in range(1200)]


@pytest.fixture
def crowded(site):
    site.config('"q*": 1')
    site.redis.sadd("resque:queues", *QUEUES)
    return site


def enqueue(site, *queues, name="note"):
    site.python(f"for q in {queues}: jobs.{name}.options(queue=q).enqueue(q)")


def test_strict_order_holds(crowded):
    site = crowded
    site.start()
    site.hold("first", queue="q1100")  # by a bare push
    enqueue(site, "q1199", "q0700", "q0020", "q0701", "q0001")
    site.redis.rpush("resque:queue:q0500", job("note", "q0500"))
    until(lambda: site.redis.zscore("resque:jobpool:arrivals", "q0500"))
    site.open("first")
    site.await_event("note", count=6)
    assert site.values("note") == ["q0001", "q0020", "q0500", "q0700", "q0701", "q1199"]


def test_a_backlog_costs_no_look_at_the_empty_queues_before_it(crowded):
    site = crowded
    site.app("@app.job\ndef slow(value): time.sleep(0.002); record('note', value)")
    site.start()
    site.hold("first", queue="q1199")
    push_all(site, [job("slow", n) for n in range(100)], "q1199")
    site.redis.config_resetstat()
    site.open("first")
    site.await_event("note", count=100)
    assert calls(site, "lindex") < 100 * len(QUEUES) / 10  # surveys make most of them


def test_fair_order_in_a_burst_which_misses_no_bare_push(crowded):
    site = crowded
    site.config('"q*": 1\nsettings: {order: fair}')
    site.app("@app.job\ndef slow(value): time.sleep(0.005); record('note', value)")
    for queue in ("q0003", "q0600", "q1199"):
        push_all(site, [job("slow", queue)] * 3, queue)
    site.run("--burst")
    assert site.values("note") == ["q0003", "q0600", "q1199"] * 3


@pytest.mark.full
def test_pauses_and_limits_hold(crowded):
    site = crowded
    site.app(
        "@app.job(limit=jobpool.Limit('l', rate='1/100ms'))\n"
        "def paced(value): record('note', value)"
    )
    site.start()
    site.run("pause", "--queue", "q0800")
    enqueue(site, "q0800", "q0900")
    site.await_event("note", "q0900")
    holds_for(0.5, lambda: len(site.waiting("q0800")) == 1)
    site.run("resume", "--queue", "q0800")
    site.await_event("note", "q0800")

    enqueue(site, *["q1000", "q0400"] * 3, name="paced")
    site.await_event("note", count=8)
    await_calm(site)


@pytest.mark.full
def test_at_rest_no_queue_is_read_and_status_still_sees_a_bare_push(crowded):
    site = crowded
    site.config('"q0*": 1')
    site.start()
    await_watcher(site)

    def reads_none():
        site.redis.config_resetstat()
        site.run("status")
        return calls(site, "llen") < 100

    until(reads_none)
    site.redis.rpush("resque:queue:q1100", job("note", "served by nobody"))

    def with_jobs():
        queues = json.loads(site.run("status", "--json").stdout)["queues"]
        return [queue["name"] for queue in queues if queue["waiting"]]

    until(lambda: with_jobs() == ["q1100"])


def test_a_shortlist_takes_turns_within_each_priority():
    shortlist = Shortlist(["a", "b", "c"], ["", "\x1f3"])
    shortlist.found(shortlist.named(), None)
    assert shortlist.named() == []
    shortlist.hear(["a\x1f3", "c\x1f3", "c", "a", "another group's"], now=1)
    shortlist.take_turn("a", 1)
    assert shortlist.named() == ["c", "a", "c\x1f3", "a\x1f3"]
    shortlist.found(shortlist.named(), "c\x1f3")
    assert shortlist.named() == ["c\x1f3", "a\x1f3"]
