"""Limits under real pools."""

import itertools
import json
import os
import signal

import pytest
from jobs.conftest import define  # noqa: F401
from native.rig import await_watcher, calls, kill_host

from jobpool.queue.limits import Limits
from support import holds_for, until
from support.records import own_keys

# ruff: noqa: F811
JOBS = """
    import asyncio

    limit = {limit}

    @app.job(limit=limit)
    def gated(tenant, gate):
        hold(gate)

    @app.job(limit=limit, keep_result=600)
    def deliver(tenant, n=0):
        record("delivered", [tenant, n])

    @app.job(limit=limit)
    def step(tenant, n):
        record("in", tenant, n=n)
        time.sleep(0.005)
        record("out", tenant, n=n)

    @app.job(limit=limit)
    async def async_step(tenant, n):
        record("in", tenant, n=n)
        await asyncio.sleep(0.005)
        record("out", tenant, n=n)

    @app.job(limit=limit)
    def refused(tenant):
        raise jobpool.Snooze(3600, hold_limit=True)
"""
ONE_EACH = 'jobpool.Limit("partner", running=1, per="tenant")'


def status(site):
    return json.loads(site.run("status", "--json").stdout)


def claim_times(handles):
    """On Redis's clock."""
    until(lambda: all(handle.status().state == "succeeded" for handle in handles))
    return sorted(handle.status().started_at.timestamp() for handle in handles)


def second_pool(site, new_site):
    other = new_site(site.server, "other")
    other.env["TEST_SITE"] = str(site.path)
    for name in ("jobs.py", "pool.yml"):
        other.write(name, (site.path / name).read_text())
    other.start()
    return other


def assert_one_at_a_time_in_order(site, tenants, count):
    for tenant in tenants:
        seen = [(e["kind"], e["n"]) for e in site.events(value=tenant)]
        assert seen == [(kind, n) for n in range(count) for kind in ("in", "out")]


def test_one_pool_through_a_kill_a_hold_and_rest(site, define):
    jobs = define(JOBS.format(limit=ONE_EACH))
    site.config("default: 3")
    site.start()
    jobs.gated.enqueue("a", "first")
    killed = site.await_event("start", "first")["pid"]
    waiting = jobs.deliver.enqueue("a")
    jobs.refused.enqueue("held")
    held = jobs.deliver.enqueue("held")
    site.run("enqueue", "jobs.deliver", '"b"', "--wait")
    until(lambda: held.status().waits_for == "the end of a hold on limit partner for tenant=held")
    assert waiting.status().waits_for == "a running job of limit partner for tenant=a to end"
    now = status(site)
    assert [(q["waiting"], q["limited"]) for q in now["queues"]] == [(0, 2)]
    assert "2 job(s) in default wait for the limit partner" in now["notes"][0]
    (limit,) = Limits(jobs.app.client()).all()
    assert (limit.running_limit, limit.per, limit.waiting, limit.running) == (1, "tenant", 2, 1)

    os.kill(killed, signal.SIGKILL)
    site.await_event("start", "first", count=2)
    assert site.values("delivered") == [["b", 0]]
    site.open("first")
    waiting.result(30)

    for n in range(10):  # each is parked while its forerunner's slot is being freed
        for tenant in "xy":
            site.push("step", tenant, n)
    site.await_event("out", count=20)
    assert_one_at_a_time_in_order(site, "xy", 10)


def test_a_burst_waits_for_a_rate(site, define):
    jobs = define(JOBS.format(limit='jobpool.Limit("partner", rate="2/300ms")'))
    handles = [jobs.deliver.enqueue("a", n) for n in range(6)]
    site.config("default: 0..2")
    site.run("--burst")
    assert site.values("delivered")[-1][1] >= 4
    times = claim_times(handles)
    assert min(b - a for a, b in zip(times, times[2:], strict=False)) >= 0.3


@pytest.mark.parametrize(
    "limit", ["None", pytest.param('jobpool.Limit("partner", rate="9/s")', marks=pytest.mark.full)]
)
def test_jobs_go_on_when_their_limit_leaves_the_code_or_changes(site, define, limit):
    jobs = define(JOBS.format(limit='jobpool.Limit("partner", rate="1/d")'))
    site.start()
    handles = [jobs.deliver.enqueue("a", n) for n in range(3)]
    until(lambda: handles[1].status().waits_for == "the rate of limit partner")
    site.app(JOBS.format(limit=limit))
    site.run("swap")
    claim_times(handles)
    assert site.values("delivered") == [["a", n] for n in range(3)]
    rates = [] if limit == "None" else ["9/s"]
    until(lambda: [each.rate for each in Limits(jobs.app.client()).all()] == rates)


@pytest.mark.full
def test_waiting_for_a_limit_is_no_polling_no_backlog_and_no_stall(site, define):
    jobs = define(JOBS.format(limit='jobpool.Limit("partner", rate="1/h")'))
    site.config("default: 1..4")
    pool = site.start()
    await_watcher(site)
    jobs.deliver.enqueue("a")
    site.await_event("delivered")
    jobs.deliver.enqueue_many(("a", n) for n in range(2000))
    until(lambda: not site.redis.exists("resque:jobpool:turns:default"))
    before = calls(site, "blmove"), calls(site, "evalsha")
    holds_for(8, lambda: len(pool.workers()) == 1)
    assert calls(site, "blmove") - before[0] < 40
    assert calls(site, "evalsha") - before[1] < 200  # the autoscaler looks four times a second
    site.run("health")


@pytest.mark.full
def test_a_burst_waits_without_polling_and_restores_a_lost_definition(site, define):
    jobs = define(JOBS.format(limit='jobpool.Limit("partner", rate="1/h")'))
    _, waiting = jobs.deliver.enqueue("a", 0), jobs.deliver.enqueue("a", 1)
    site.config("default: 3")
    pool = site.start("--burst")
    until(lambda: waiting.status().waits_for == "the rate of limit partner")
    before = calls(site, "evalsha")
    holds_for(3, lambda: len(site.events("delivered")) == 1)
    assert calls(site, "evalsha") - before < 120

    site.redis.delete("resque:jobpool:limits")  # as a restart does that keeps no data
    until(lambda: waiting.status().waits_for == "the rate of limit partner")
    assert waiting.cancel()
    assert pool.wait() == 0


@pytest.mark.full
def test_jobs_that_only_wait_for_their_turn_are_a_backlog(site, define):
    jobs = define(JOBS.format(limit='jobpool.Limit("partner", running=3, per="tenant")'))
    site.config("default: 0..8")
    pool = site.start()
    jobs.gated.enqueue_many(("a", n) for n in range(50))
    site.await_event("start", count=3)
    holds_for(2, lambda: len(site.events("start")) == 3 and len(pool.workers()) <= 4)


@pytest.mark.full
@pytest.mark.parametrize(
    ("job", "settings"),
    [("step", ""), ("step", "fork_per_job: true"), ("async_step", "concurrency: 20")],
)
def test_two_pools_run_one_job_of_a_key_at_a_time(site, new_site, define, job, settings):
    jobs = define(JOBS.format(limit=ONE_EACH))
    site.config(f"default: 3\nsettings: {{{settings}}}")
    site.start()
    second_pool(site, new_site)
    getattr(jobs, job).enqueue_many((t, n) for n, t in itertools.product(range(40), "abc"))
    site.await_event("out", count=120)
    assert_one_at_a_time_in_order(site, "abc", 40)
    until(lambda: not own_keys(site) & {"parked", "lanes", "turns", "slots", "holders", "blocked"})


@pytest.mark.full
def test_two_pools_keep_a_rate_and_do_not_burst_after_a_pause(site, new_site, define):
    jobs = define(JOBS.format(limit='jobpool.Limit("partner", rate="10/s", per="tenant")'))
    site.config("default: 2")
    site.start()
    second_pool(site, new_site)
    site.redis.set("resque:pause-all-workers", "true")
    handles = {tenant: [jobs.deliver.enqueue(tenant, n) for n in range(41)] for tenant in "ab"}
    holds_for(3, lambda: not site.events("delivered"))
    site.redis.delete("resque:pause-all-workers")
    for times in map(claim_times, handles.values()):
        assert min(b - a for a, b in zip(times, times[10:], strict=False)) > 1
        print(f"{40 / (times[40] - times[0]):.2f} a second")
    until(lambda: not own_keys(site) & {"starts", "limit_expiries", "limit_timers"})


@pytest.mark.full
def test_a_slot_outlasts_any_lease_but_not_its_host(site, new_site, define):
    jobs = define(JOBS.format(limit=ONE_EACH))
    site.config("default: 1\nsettings: {recover_after: 2s}")
    site.start()
    jobs.gated.enqueue("a", "long")
    site.await_event("start", "long")
    second_pool(site, new_site)
    waiting = jobs.deliver.enqueue("a")
    holds_for(5, lambda: len(site.events()) == 1)
    kill_host(site)
    site.await_event("start", "long", count=2)
    site.open("long")
    waiting.result(30)
    assert [event["kind"] for event in site.events()] == ["start", "start", "end", "delivered"]


@pytest.mark.full
def test_cancel_cron_batches_and_a_paused_queue(site, define):
    cron = """
    @app.cron("* * * * * *", args=["a"], limit=limit)
    def tick(tenant):
        record("tick")
    """
    jobs = define(JOBS.format(limit=ONE_EACH) + cron)
    site.config('"default,other": 3')
    running = jobs.gated.enqueue("a", "never")
    site.start()
    site.await_event("start", "never")
    until(lambda: Limits(jobs.app.client()).parked_counts() == {"default": 1})

    with jobs.app.batch() as cancelled:
        jobs.step.options(batch=cancelled).enqueue_many(("a", n) for n in range(600))
    assert cancelled.cancel() and cancelled.status().cancelled == 600
    assert Limits(jobs.app.client()).parked_counts() == {"default": 1}
    with jobs.app.batch() as batch:
        jobs.step.options(batch=batch, queue="other").enqueue_many(("a", n) for n in range(5))
        closing = jobs.deliver.options(after=batch.succeeded, queue="other").enqueue("a")

    site.redis.hset("resque:jobpool:paused", "other", 1)
    assert not site.events("tick") and running.cancel()
    site.await_event("tick", count=2)  # the paused queue's lane holds no slot
    assert not site.events("in")
    site.redis.delete("resque:jobpool:paused")
    closing.result(30)
    assert_one_at_a_time_in_order(site, "a", 5)
