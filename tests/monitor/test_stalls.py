"""What counts as a stall or a deadlock, and what does not."""

import ctypes

import pytest

from jobpool.monitor.stalls import STALL, Stalls
from jobpool.pool.running_jobs import queue_code
from jobpool.pool.worker_state import Activity, Ending, Row, State
from jobpool.store import Pause, QueueStats, Stats


def worker(group="default", waiting=0, awaited=None, room=False, **fields):
    running = fields.get("running", 0)
    basics = {"used": 1, "ready_at": 1, "jobs": 9, "state": State.BUSY if running else State.IDLE}
    row = Row(group=group.encode(), **basics | fields)
    activity = Activity.of(row)
    activity.room_at, activity.waiting = row.jobs * room, waiting
    activity.awaited_queue = queue_code(awaited) if awaited else 0
    return row


def stalls(rows, figures=lambda _: Stats([QueueStats("default", 3)]), step=lambda: None):
    """What is found after surveys, a second apart, for twice as long as a stall takes."""
    watch, found = Stalls(), []
    for second in range(int(2 * STALL)):
        step()
        found = watch.find({"default": "any"}, {"any": figures(second)}, rows, second)
        assert not found or second >= STALL
    return list(found.values())


def test_the_activity_takes_two_words_of_the_memo():
    assert ctypes.sizeof(Activity) == 16


@pytest.mark.parametrize("fields", [{}, {"running": 2, "room": True}])
def test_a_free_worker_that_starts_nothing_is_a_stall(fields):
    [problem] = stalls([worker(**fields), worker(running=1)])
    assert "jobs wait in default, but the free workers of default start none" in problem


@pytest.mark.parametrize(
    "fields",
    [
        {"running": 1},
        {"state": State.STANDBY},
        {"state": State.STARTING},
        {"stop": True},
        {"paused": True},
        {"used": 0},
        {"group": "other"},
    ],
)
def test_a_worker_that_is_not_free_is_no_stall(fields):
    assert stalls([worker(**fields)]) == []


def test_tiny_jobs_that_no_survey_sees_running_are_no_stall():
    row = worker()

    def run_one():
        row.endings[Ending.SUCCEEDED] += 1

    assert stalls([row], step=run_one) == []


@pytest.mark.parametrize(
    "figures",
    [
        lambda n: Stats([QueueStats("default", 100 - n)]),
        lambda n: Stats([QueueStats("default", 100 + n, claimed=n)]),
        lambda n: Stats([QueueStats("default", n % 3)]),
        lambda _: Stats([QueueStats("default", 3)], pauses=[Pause("a", "b")]),
        lambda n: Stats(delayed=100 - n, overdue=60 + n),
        lambda n: Stats(delayed=100 + n, overdue=0.9),
        lambda n: Stats(delayed=100 + n, overdue=3 + n / 4),  # they come faster than they move
    ],
)
def test_jobs_that_move_or_are_paused_are_no_stall(figures):
    assert stalls([worker()], figures) == []


def test_a_busy_worker_that_declines_jobs_is_no_stall_but_excuses_no_idle_one():
    row = worker(running=1, room=True)

    def decline():
        Activity.of(row).rounds += 1

    assert stalls([row], step=decline) == []
    assert stalls([row, worker()], step=decline)


def test_a_pause_of_other_queues_excuses_nothing():
    pauses = [Pause("a", "b", {"other"})]
    assert stalls([worker()], lambda _: Stats([QueueStats("default", 3)], pauses=pauses))


def test_delayed_jobs_that_stay_overdue_are_a_stall():
    [problem] = stalls([], lambda n: Stats(delayed=1, overdue=3 + n))
    assert "delayed any jobs are due" in problem


@pytest.mark.parametrize(
    ("awaited", "others", "is_deadlock"),
    [
        ("default", [], True),
        ("other", [{"group": "other", "running": 1}], False),
        ("default", [{"group": "other", "running": 1}], True),
        ("default", [{"running": 1}], False),
        ("default", [{"running": 2, "waiting": 1}], False),
        ("other", [], False),
        ("other", [{"group": "other", "running": 1, "waiting": 1, "awaited": "default"}], True),
    ],
)
def test_a_wait_for_a_result_that_may_yet_come_is_no_deadlock(awaited, others, is_deadlock):
    rows = [worker(running=1, waiting=1, awaited=awaited), *(worker(**each) for each in others)]
    assert [problem[:8] for problem in stalls(rows)] == ["deadlock"] * is_deadlock
