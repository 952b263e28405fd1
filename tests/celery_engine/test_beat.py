"""Beat: each tick is sent once, whichever pool leads and whatever happens to it."""

import json
import signal
import time
from functools import partial
from itertools import pairwise

import pytest

from jobpool import Fleet
from support import holds_for, until

full = pytest.mark.full

# Its ticks lie on a grid, as a crontab's do, and each message says which it is for.
GRID = """
from datetime import timedelta
from celery.beat import BeatLazyFunc
from celery.schedules import BaseSchedule

STEP = float(os.environ.get("STEP", 1))

class Grid(BaseSchedule):
    def is_due(self, last_run_at):
        now = time.time()
        return now // STEP > last_run_at.timestamp() // STEP, STEP - now % STEP + 0.02

def current_tick():
    tick = int(time.time() // STEP)
    if (SITE / "stall").exists():
        (SITE / "stall").unlink()
        wait_for("beat")
    return tick

app.conf.beat_schedule = {
    "grid": {"task": "tasks.mark", "schedule": Grid(), "args": [BeatLazyFunc(current_tick)]},
    "hourly": {"task": "tasks.mark", "schedule": 3600, "args": ["hourly"],
               "options": {"queue": "slow", "priority": 3}},
}
"""


def beat_of(pool):
    return next(iter(until(lambda: pool.children("jobpool-beat"))))


def await_ticks(project, more):
    project.await_event("mark", count=len(project.values("mark")) + more)


def assert_no_repeat(project):
    ticks = project.values("mark")
    assert len(set(ticks)) == len(ticks), ticks


def assert_no_gap(project):
    ticks = sorted(project.values("mark"))
    assert {later - earlier for earlier, later in pairwise(ticks)} == {1}, ticks


def fleet_of(project):
    return Fleet(project.server.url, "celery-jobpool")


def published(project):
    return {entry.name: entry for entry in fleet_of(project).schedules()}


def assert_keeps_its_time(project, entry):
    assert abs(published(project)[entry.name].next - entry.next).total_seconds() < 1


def second_pool(project, **options):
    pool = project.spawn("--run-dir", "second", "--pidfile", "second.pid", **options)
    until(lambda: project.pid("second.pid"))
    return pool


@pytest.mark.usefixtures("each_celery")
def test_two_pools_send_each_tick_once_and_keep_the_last_runs_through_a_change_of_leader(project):
    project.tasks(GRID)
    first = project.start()
    project.await_log("runs Celery's beat")
    second_pool(project)
    await_ticks(project, 2)
    hourly = published(project)["hourly"]
    assert (hourly.job, hourly.queue, hourly.cron) == ("tasks.mark", "slow", "every 3600 s")
    assert hourly.last is None
    until(lambda: published(project)["grid"].last)

    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    await_ticks(project, 3)
    assert project.log().count("runs Celery's beat") == 2
    assert_keeps_its_time(project, hourly)
    assert_no_repeat(project)
    assert not list(project.path.glob("celerybeat*"))

    task_id = fleet_of(project).run_schedule("hourly")
    (message,) = until(lambda: project.redis.lrange("slow\x06\x163", 0, -1))
    assert json.loads(message)["headers"]["id"] == task_id


@full
@pytest.mark.parametrize("preload", [True, False])
def test_no_tick_is_skipped_at_a_swap_a_reload_or_a_kill_of_the_beat_process(project, preload):
    project.env["STEP"] = "3" if preload else "6"
    project.tasks(GRID)
    project.pool(preload=preload)
    pool = project.start()
    await_ticks(project, 1)
    before = beat_of(pool)
    project.run("reload")
    assert beat_of(pool) == before
    type(pool)(before).signal(signal.SIGKILL)
    await_ticks(project, 1)
    for _ in range(2):
        project.run("swap")
        await_ticks(project, 1)
    project.run("stop")
    until(lambda: not project.processes())
    assert_no_gap(project)
    assert "Traceback" not in project.log()


@full
@pytest.mark.parametrize("how", ["stalls", "is killed"])
def test_another_pool_sends_the_tick_that_the_leader_was_about_to(project, how):
    project.env["STEP"] = "6"
    project.tasks(GRID)
    project.pool(recover_after=1)
    first = project.start()
    project.await_log("runs Celery's beat")
    second_pool(project)
    (project.path / "stall").touch()
    stalled = project.await_event("start", "beat")
    if how == "is killed":
        for pid in (first.pid, *first.children("jobpool")):
            type(first)(pid).signal(signal.SIGKILL)
    project.await_event("mark", int(stalled["at"] // 6))
    if how == "stalls":
        project.open("beat")
        project.await_log("another pool has taken over")
    await_ticks(project, 1)
    assert_no_gap(project)


@full
@pytest.mark.parametrize("keeps_data", [True, False])
def test_a_tick_that_falls_into_an_outage_is_sent_after_it(new_project, new_server, keeps_data):
    server = new_server(*("--appendonly", "yes", "--appendfsync", "always") * keeps_data).start()
    project = new_project(server)
    project.env["STEP"] = "6"
    project.tasks(GRID)
    project.start()
    second_pool(project)
    await_ticks(project, 1)
    hourly, last = published(project)["hourly"], project.events("mark")[-1]
    until(lambda: not project.redis.keys("*:held:*"))
    server.stop()
    project.await_log("beat is held up")
    until(lambda: time.time() > (last["value"] + 1) * 6 + 0.5)
    server.start()
    await_ticks(project, 2)
    assert_no_gap(project)
    assert_keeps_its_time(project, hourly)
    assert project.log().count("runs Celery's beat") == 1


@full
def test_a_tick_waits_while_redis_is_full(project):
    project.env["STEP"] = "4"
    project.tasks(GRID, task_ignore_result=True)
    project.start()
    await_ticks(project, 1)
    project.redis.config_set("maxmemory", 1)
    project.await_log("beat is held up")
    project.redis.config_set("maxmemory", 0)
    await_ticks(project, 2)
    assert_no_gap(project)


@full
def test_a_pool_whose_scheduler_fails_leaves_the_lease_to_another(project):
    project.tasks(
        GRID + "import celery.beat\nif 'BROKEN' in os.environ: celery.beat.Scheduler.tick = None"
    )
    project.pool(recover_after="1h")
    project.start(env={"BROKEN": "1"})
    project.await_log("the beat process exited")
    second_pool(project)
    await_ticks(project, 2)


@full
def test_a_beat_that_keeps_crashing_fails_health_until_another_pool_has_taken_over(project):
    crash = "celery.beat.Scheduler.tick = lambda _: os._exit(1)"
    project.tasks(GRID + f"import celery.beat\nif 'BROKEN' in os.environ: {crash}")
    project.pool(recover_after="1h")
    project.start(env={"BROKEN": "1"})
    health = partial(project.run, "health", "--pidfile", project.pidfile, status=None)
    until(lambda: "beat process keeps failing" in health().stdout)
    assert health("--live").returncode == 0
    second_pool(project)
    await_ticks(project, 2)
    until(lambda: health().returncode == 0)
    assert_no_repeat(project)


OWN_SCHEDULER = """
from datetime import UTC, datetime
from celery.beat import Scheduler

class OnDisk(Scheduler):
    def setup_schedule(self):
        super().setup_schedule()
        self.schedule["hourly"].last_run_at = datetime.fromtimestamp(
            float((SITE / "last").read_text()), UTC)

    def sync(self):
        last = self.schedule["hourly"].last_run_at.timestamp()
        if last > 1 and not (SITE / "died").exists():
            (SITE / "died").touch()
            os._exit(1)
        (SITE / "last").write_text(str(last))

app.conf.beat_schedule = {"hourly": {"task": "tasks.mark", "schedule": 3600, "args": ["hourly"]}}
signals.beat_init.connect(lambda sender, **_: note("init", sender.scheduler.info), weak=False)
"""


@full
def test_a_scheduler_that_dies_before_it_has_stored_a_tick_does_not_send_it_again(project):
    project.tasks(OWN_SCHEDULER)
    project.pool(celery_beat="tasks:OnDisk")
    last = project.write("last", "1")
    project.start()
    until(lambda: float(last.read_text() or 0) > 1)
    assert len(project.events("init")) == 2
    project.await_event("mark")
    holds_for(1, lambda: project.values("mark") == ["hourly"])


@full
def test_an_entry_that_cannot_be_sent_holds_up_no_other(project):
    bad = 'app.conf.beat_schedule["bad"] = {"task": "tasks.add", "schedule": 0.5, "args": [1]}'
    project.tasks(GRID + bad)
    project.start()
    project.await_log("Couldn't apply scheduled task bad")
    await_ticks(project, 2)


@full
@pytest.mark.parametrize(("more", "settings"), [(GRID, {"celery_beat": False}), ("", {})])
def test_there_is_no_beat_where_it_is_off_or_has_no_schedule(project, more, settings):
    project.tasks(more)
    project.pool(**settings)
    assert not project.start().children("jobpool-beat")


@full
def test_a_schedule_is_no_longer_shown_once_it_has_left_the_app(project):
    project.tasks(GRID)
    project.start()
    until(lambda: published(project))
    project.tasks()
    project.run("swap")
    until(lambda: not published(project))


@full
def test_a_burst_runs_no_beat(project):
    project.tasks(GRID)
    project.client("add.delay(1, 2)")
    project.run("--burst")
    assert not project.redis.keys("*beat_*")
    assert not project.processes()


@full
@pytest.mark.parametrize(
    ("conf", "complaint"),
    [
        ({"beat_scheduler": "no.such:Scheduler"}, "no.such:Scheduler cannot be imported"),
        ({"beat_schedule": {"x": {"task": "tasks.add", "schedule": "daily"}}}, "the entry 'x'"),
        ({"beat_schedule": {"x": {"task": "tasks.add", "shedule": 5}}}, "'shedule'"),
    ],
)
def test_a_release_whose_beat_cannot_run_is_refused(project, conf, complaint):
    pool = project.start()
    project.tasks(**conf)
    refused = project.run("swap", status=None)
    assert refused.returncode and complaint in refused.stderr
    assert project.pid() == pool.pid
