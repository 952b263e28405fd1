"""Retries, `delay=` and `at=`."""

import json
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from jobpool.queue.retry_policy import retry_delay
from support import until

FLAKY = """
    @app.job(retries=2)
    def flaky(delay):
        record("try")
        raise ValueError("again") if delay is None else jobpool.Retry(delay=delay)
"""


def test_backoff_doubles_within_its_jitter_up_to_a_cap():
    spans = [(retry_delay(tries, 0), retry_delay(tries, 1)) for tries in (0, 1, 2, 10, 10**6)]
    assert spans == [(0.5, 1), (1, 2), (2, 4), (300, 600), (300, 600)]


def test_a_job_has_no_retries_by_default(site):
    site.push("fail", "once")
    site.run("--burst")
    assert [failure["error"] for failure in site.failures()] == ["once"]
    assert not site.redis.exists("resque:jobpool:delayed")


def test_retries_back_off_and_leave_the_worker_free(site, define):
    jobs = define(FLAKY)
    jobs.flaky.enqueue(None)
    jobs.note.enqueue()
    site.start()
    [failure] = until(site.failures)
    first, second, third = (event["at"] for event in site.events("try"))
    assert second - first >= 0.5 and third - second >= 1
    assert [event["kind"] for event in site.events()] == ["try", "note", "try", "try"]
    assert (failure["exception"], failure["payload"]["args"]) == ("ValueError", [None])


def test_retry_sets_the_delay_and_uses_up_the_retries(site, define):
    jobs = define(FLAKY)
    site.start()
    site.push("flaky", 0)  # from a producer that knows nothing of retries
    assert until(site.failures)[0]["exception"] == "Retry"
    assert len(site.events("try")) == 3

    jobs.flaky.enqueue(3600)
    [(_, due)] = until(lambda: site.redis.zrange("resque:jobpool:delayed", 0, -1, withscores=True))
    assert 3600 <= due / 1e6 - site.events("try")[3]["at"] < 3660


def test_delayed_jobs_run_in_order_of_their_times_and_never_early(site, define):
    note = define().note
    site.start()
    note.options(delay=timedelta(days=1)).enqueue("far")
    began, tokyo = time.time(), timezone(timedelta(hours=9))
    note.options(at=datetime(2001, 1, 1, tzinfo=UTC)).enqueue(0)
    note.options(delay=0.2).enqueue(0.2)
    note.options(at=datetime.now(tokyo) + timedelta(seconds=0.4)).enqueue(0.4)
    note.options(delay=timedelta(seconds=0.6)).enqueue(0.6)
    site.await_event("note", count=4)
    assert site.values("note") == [0, 0.2, 0.4, 0.6]
    assert all(event["at"] >= began + event["value"] for event in site.events())


def test_only_a_job_that_is_due_before_all_others_wakes_the_housekeeper(site, define):
    note, alarm = define().note, "resque:jobpool:alarm"
    for delay, rings in [(100, 1), (200, 0), (50, 1)]:
        note.options(delay=delay).enqueue()
        assert site.redis.delete(alarm) == rings


def test_two_pools_release_each_delayed_job_once(site, define):
    note = define().note
    site.start("-a", "one")
    site.run("--daemon", "-a", "two")
    note.options(delay=0.2).enqueue_many((n,) for n in range(1500))
    until(lambda: site.redis.get("resque:stat:processed") == b"1500")
    assert sorted(site.values("note")) == list(range(1500))


def test_a_broken_queue_key_holds_up_no_other_delayed_job(site, define):
    note = define().note
    site.redis.set("resque:queue:broken", "text")
    note.options(queue="broken", delay=0.01).enqueue("kept")
    note.options(delay=0.02).enqueue("runs")
    site.start()
    site.await_event("note", "runs")
    assert site.redis.zcard("resque:jobpool:delayed") == 1


def test_resque_schedulers_items_are_run_or_else_recorded(site):
    good = json.dumps({"class": "jobs.note", "args": ["due"], "queue": "default"}).encode()
    lost = b'{"class":"jobs.note","args":["no queue"]}'
    site.redis.rpush("resque:delayed:100", b"\xff", lost, good)
    site.redis.sadd(b"resque:timestamps:" + good, "delayed:100")
    site.redis.zadd("resque:delayed_queue_schedule", {"100": 100})
    site.start()
    site.await_event("note", "due")
    until(lambda: len(site.failures()) == 2)
    assert not site.redis.keys("*delayed*") + site.redis.keys("*timestamps*")
    assert not site.redis.keys("*misdirected")

    assert "--to" in site.run("failed", "retry", "--all", status=1).stderr
    site.run("failed", "retry", "--all", "--to", "spare")
    assert site.redis.lrange("resque:queue:spare", 0, -1) == [b"\xff", lost]


@pytest.mark.parametrize("burst", [[], ["--burst"]])
def test_resque_schedulers_items_for_other_queues_are_left_to_it(site, burst):
    def item(queue, number):
        return json.dumps({"class": "jobs.note", "args": [number], "queue": queue}).encode()

    rubys = [item("mail_ruby", number) for number in range(300)]
    site.redis.rpush("resque:delayed:100", *rubys[:200], item("mail_eu", "a"), *rubys[200:])
    site.redis.rpush("resque:delayed:101", item("mail_us", "b"))
    site.redis.zadd("resque:delayed_queue_schedule", {"100": 100, "101": 101})
    site.config("'mail_eu,mail_us,mail_*,!mail_ruby': 1")
    site.spawn(*burst)
    site.await_event("note", count=2)
    assert site.redis.lrange("resque:delayed:100", 0, -1) == rubys
    until(lambda: site.redis.zrange("resque:delayed_queue_schedule", 0, -1) == [b"100"])
    assert site.values("note") == ["a", "b"]


@pytest.mark.full
def test_a_million_delayed_jobs_cost_other_jobs_no_commands(site, define):
    note = define().note
    note.options(delay=86400).enqueue_many((n,) for n in range(1_000_000))
    site.start()
    site.redis.config_resetstat()
    note.options(delay=0.1).enqueue("soon")
    site.await_event("note", "soon")
    assert site.redis.info("stats")["total_commands_processed"] < 1000
    assert site.redis.zcard("resque:jobpool:delayed") == 1_000_000
