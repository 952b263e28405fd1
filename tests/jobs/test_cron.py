import time
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

import jobpool
from jobpool.queue import cron
from support import holds_for, until

CRON = "resque:jobpool:cron"
ZONES = ["Europe/Berlin", "America/New_York", "America/Havana", "Australia/Lord_Howe"]
EACH_SECOND = """
    @app.around_job
    def recording(job):
        record("run", job.name)
        yield

    @app.cron("* * * * * *")
    def tick():
        pass
"""


def schedule(expression, tz="UTC", app=None):
    app = app or jobpool.App()
    app.cron(expression, tz=tz, name="tick")(lambda: None)
    return app.schedules[-1]


def ticks(expression, tz, start, end):
    """As a housekeeper meets them, asking each time from a little after the last."""
    plan, found = schedule(expression, tz), []
    tick = plan.next_tick(start.timestamp() - 0.5)
    while tick < end.timestamp():
        found.append(tick)
        tick = plan.next_tick(tick + 0.01)
    return found


def year(tz):
    return (datetime(y, 1, 1, tzinfo=ZoneInfo(tz)) for y in (2026, 2027))


@pytest.mark.parametrize("tz", ZONES)
@pytest.mark.parametrize("seconds", ["", "0 ", "59 "])
def test_a_daily_job_fires_once_each_local_day(tz, seconds):
    for hour in ("0 0", "30 0", "45 1", "0 2", "30 2", "0 3"):
        found = ticks(f"{seconds}{hour} * * *", tz, *year(tz))
        days = Counter(datetime.fromtimestamp(tick, ZoneInfo(tz)).date() for tick in found)
        assert (len(days), set(days.values())) == (365, {1}), hour


@pytest.mark.parametrize("tz", ZONES[:3])
@pytest.mark.parametrize("expression", ["0 * * * *", "15 30 * * * *", "30 0-23 * * *"])
def test_an_hourly_job_fires_once_each_real_hour(tz, expression):
    assert {b - a for a, b in pairwise(ticks(expression, tz, *year(tz)))} == {3600}


def test_seconds_keep_their_pace_through_both_changes():
    for day in (datetime(2026, 3, 29, tzinfo=UTC), datetime(2026, 10, 25, tzinfo=UTC)):
        found = ticks("*/20 * * * * *", "Europe/Berlin", day, day + timedelta(hours=3))
        assert found == [day.timestamp() + 20 * n for n in range(540)]


def test_a_daily_job_that_ran_in_the_repeated_hour_does_not_run_again():
    late = datetime(2026, 10, 25, 2, 10, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    for expression in ("30 2 * * *", "0 30 2 * * *"):
        tick = schedule(expression, "Europe/Berlin").next_tick(late.timestamp())
        assert tick == datetime(2026, 10, 26, 1, 30, tzinfo=UTC).timestamp()


def test_a_schedule_that_cannot_work_is_refused_at_import():
    for expression in ("* * *", "61 * * * *", "0 0 30 2 *"):
        with pytest.raises(ValueError, match=r"tick: .* is no cron expression"):
            schedule(expression)
    for tz in ("Berlin", "Europe", ""):
        with pytest.raises(ValueError, match="no time zone"):
            schedule("* * * * *", tz)
    app = jobpool.App()
    with pytest.raises(TypeError, match="missing a required argument"):
        app.cron("* * * * *")(lambda account: None)
    with pytest.raises(TypeError, match="needs a schedule"):
        app.cron(print)
    with pytest.raises(TypeError, match="can only add queue="):
        app.cron("* * * * *", retries=1)(app.job(name="set")(lambda: None))


def test_a_new_schedule_waits_and_missed_ticks_make_one_run(app, site):
    plan, store = schedule("0 0 1 1 *", app=app), app.client()
    cron.Cron(store, [plan], "pool").fire_due()
    assert not site.waiting()

    site.redis.hset(CRON, plan.key, int((store.now() - 3 * 366 * 86400) * 1e6))
    seen_by_all = site.redis.hget(CRON, plan.key)
    for _ in range(3):
        cron.Cron(store, [plan], "pool").fire_due()
    assert [job["class"] for job in site.waiting()] == ["tick"]

    site.redis.delete("resque:queue:default", "resque:jobpool:unique")  # it has ended already
    plan.fire(store, seen_by_all)  # a slower housekeeper
    assert not site.waiting()


def test_a_job_can_have_several_schedules(app):
    job = app.cron("0 9 * * *", queue="day")(app.cron("0 21 * * *", name="both")(lambda: None))
    assert [plan.job.queue for plan in app.schedules] == ["default", "day"]
    assert app.jobs == {"both": job}


def test_three_pools_fire_each_tick_once(site):
    site.app(EACH_SECOND)
    with site.redis.monitor() as monitor:
        for name in ("one", "two", "three"):
            site.run("--daemon", "-a", name, "--no-pidfile")
        site.await_event("run", count=len(site.events("run")) + 3)
        site.redis.echo("enough")
        seconds = []
        while (command := monitor.next_command()["command"]) != "ECHO enough":
            if command.startswith("RPUSH resque:queue:default"):
                seconds.append(int(command.rpartition(":")[2].rstrip("}")) // 1_000_000)
    assert len(seconds) == len(set(seconds)) >= 3


def test_a_tick_that_falls_into_a_swap_is_fired_by_one_of_the_two(site, define):
    jobs = define("""
        @app.cron("0 0 1 1 *")
        def yearly():
            record("yearly")

        @app.after_fork
        def slow_to_start(worker):
            if is_open("swapping"):
                hold("ready")
    """)
    old = site.start()
    until(lambda: site.redis.exists(CRON))
    site.open("swapping")
    swap = site.spawn("swap")
    site.await_event("start", "ready")
    site.redis.hset(CRON, jobs.app.schedules[0].key, 1)  # the tick is due now
    site.open("ready")
    assert swap.wait() == 0 and site.pid() != old.pid
    site.await_event("yearly")
    site.push("note")
    site.await_event("note")
    assert len(site.events("yearly")) == 1


def test_a_release_that_never_takes_over_fires_nothing_and_drops_no_failure(site):
    site.redis.rpush("resque:failed", '{"failed_at": "2001/01/01 00:00:00 UTC"}')
    site.start()
    site.app(f"""{EACH_SECOND}
    @app.after_fork
    def broken(worker):
        time.sleep(0.3)
        raise OSError
    """)
    site.config("default: 1\nsettings: {keep_failed: 1s}")
    site.run("swap", status=1)
    assert not site.redis.exists(CRON) and site.failures()


def test_a_tick_is_skipped_while_the_last_run_goes_on(site):
    site.app("""
        @app.cron("* * * * * *")
        def slow():
            hold("slow")
    """)
    site.config("default: 2")
    site.start()
    site.await_event("start")
    site.await_log("a tick of jobs.slow is skipped")
    assert len(site.events("start")) == 1
    site.open("slow")
    site.await_event("start", count=2)


def test_a_burst_fires_no_cron(site, define):
    [plan] = define(EACH_SECOND).app.schedules
    site.redis.hset(CRON, plan.key, 1)
    site.push("note")
    site.run("--burst")
    assert site.values("run") == ["jobs.note"]


def test_cron_goes_on_after_a_clock_that_ran_a_day_ahead_is_corrected(site, define):
    [plan] = define(EACH_SECOND).app.schedules
    site.redis.hset(CRON, plan.key, int((time.time() + 86400) * 1e6))
    site.start()
    site.await_event("run", "jobs.tick", count=2)


def test_a_clock_that_is_put_back_a_little_repeats_no_tick(app, site):
    plan = schedule("* * * * * *", app=app)
    site.redis.hset(CRON, plan.key, fired := int((time.time() + 30) * 1e6))
    cron.Cron(app.client(), [plan], "pool").fire_due()
    assert int(site.redis.hget(CRON, plan.key)) == fired


@pytest.mark.matrix
@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin"])
def test_a_jobs_schedules_for_different_queues_each_fire(site, zone):
    site.app(f"""
        @app.around_job
        def recording(job):
            record("run", job.queue)
            yield

        @app.cron("* * * * * *", queue="us", tz="{zone}")
        @app.cron("* * * * * *", queue="eu")
        def report():
            pass
    """)
    site.config("us: 1")  # so the run in the other queue never ends
    site.start()
    site.await_event("run", "us", count=2)
    assert len(site.waiting("eu")) == 1
    assert site.redis.hexists(CRON, "jobs.report * * * * * * UTC")  # as 0.1.0 names it


YEARLY, OTHER = "0 0 1 1 *", "0 0 1 7 *"


@pytest.fixture
def deploy(app, site):
    """Has a new pool with these schedules of one job take its first look."""

    def start(*expressions, pool="pool"):
        plans = [schedule(expression) for expression in expressions]
        scheduler = cron.Cron(app.client(), plans, pool)
        scheduler.fire_due()
        return scheduler

    return start


def years_pass(site):
    site.redis.hincrby(CRON, f"tick {YEARLY} UTC", -2 * 366 * 86400 * 10**6)


@pytest.mark.parametrize(("meanwhile", "pool"), [([OTHER], "pool"), ([OTHER], "pod"), ([], "pool")])
def test_a_schedule_that_comes_back_does_not_fire_at_the_deploy(site, deploy, meanwhile, pool):
    deploy(YEARLY)
    deploy(*meanwhile, pool=pool)
    site.redis.hdel(CRON, f"tick {OTHER} UTC")  # or it would seem to have fired years later
    years_pass(site)
    deploy(YEARLY).fire_due()
    deploy(YEARLY)  # nor at the next restart
    assert not site.waiting()

    years_pass(site)  # now in downtime
    deploy(YEARLY)
    assert len(site.waiting()) == 1


def test_nor_does_one_that_was_changed_under_0_1_0(site, deploy):
    firings = {f"tick {YEARLY} UTC": 1, f"tick {OTHER} UTC": int(time.time() * 1e6)}
    site.redis.hset(CRON, mapping=firings)
    deploy(YEARLY)
    assert not site.waiting()


def test_the_old_release_keeps_its_ticks_beside_the_new(site, deploy):
    old, new = deploy(YEARLY), deploy(OTHER)
    years_pass(site)
    new.fire_due()
    old.fire_due()
    assert len(site.waiting()) == 1


def test_another_app_that_runs_meanwhile_costs_no_missed_tick(site, deploy):
    deploy(YEARLY)
    years_pass(site)
    deploy(pool="another app's")
    deploy(YEARLY)
    assert len(site.waiting()) == 1


def test_a_pool_whose_expression_is_changed_and_changed_back_does_not_fire(site, define):
    def release(expression):
        return define(f"@app.cron({expression!r})\ndef tick():\n    record('tick')").app.schedules

    [plan] = release(YEARLY)
    site.redis.hset(CRON, plan.key, int((time.time() - 370 * 86400) * 1e6))
    [other] = release(OTHER)
    site.start()
    until(lambda: site.redis.hexists(CRON, other.key))
    release(YEARLY)
    site.run("swap")
    holds_for(1, lambda: not site.events("tick"))
