"""The monitor's pure parts."""

import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobpool.config import Count
from jobpool.monitor.autoscaling import CALM, STEP, Level, Load, decide
from jobpool.monitor.memory import MemoryTotals, Usage, totals
from jobpool.monitor.stats import ROOM, summarise
from jobpool.monitor.status import percentiles
from jobpool.monitor.tables import duration
from jobpool.pool.control import Waits
from jobpool.queue.admin import FirstSeen
from jobpool.store import QueueStats, Stats

IDLE = Load(busy=0, backlog=0, oldest=0)


def levels(workers, count, load_at, seconds):
    """The level at each quarter of a second."""
    level, seen = Level(workers, 0), []
    for tick in range(int(seconds * 4)):
        level = decide(level, count, load_at(tick / 4, level.workers), tick / 4)
        seen.append(level.workers)
    return seen


@pytest.mark.parametrize(
    ("workers", "load", "expected"),
    [
        (1, Load(1, 100, 0.3), 8),
        (1, Load(1, 2, 0.3), 3),  # no more than the backlog can use
        (3, Load(1, 2, 0.6), 3),  # two are on their way already
        (1, Load(1, 100, 0.01), 1),  # many jobs, but none waits long
        (2, Load(0, 100, 60), 2),  # paused
        (0, Load(0, 1, 0), 1),
        (0, IDLE, 0),
    ],
)
def test_scaling_up(workers, load, expected):
    assert decide(Level(workers, 0), Count(0, 8), load, 1).workers == expected


def test_an_idle_group_shrinks_in_steps_after_a_calm():
    seen = levels(8, Count(1, 8), lambda *_: IDLE, 60)
    assert list(dict.fromkeys(seen)) == [8, 6, 4, 3, 2, 1]
    assert (seen.index(6), seen.index(4)) == (4 * CALM, 4 * (CALM + STEP))


def test_a_group_shrinks_only_to_what_is_busy():
    assert levels(8, Count(0, 8), lambda *_: Load(3, 0, 0), 120)[-1] == 3


def test_regular_bursts_cause_no_flapping():
    def bursts(now, workers):
        return Load(min(workers, 6), max(6 - workers, 0), 0.3) if now % 12 < 1 else IDLE

    assert set(levels(1, Count(1, 8), bursts, 600)) == {6}


@given(st.lists(st.builds(Load, st.integers(0, 20), st.integers(0, 99), st.floats(0, 9))))
def test_the_level_stays_in_range_and_never_falls_below_the_busy(loads):
    level = Level(2, 0)
    for tick, load in enumerate(loads):
        before, level = level, decide(level, Count(2, 9), load, tick * 5)
        assert max(2, min(before.workers, load.busy)) <= level.workers <= 9


def oldest(seen, claimed, waiting, now):
    seen.estimate(queue := QueueStats("default", waiting, claimed=claimed), now)
    return queue.oldest or 0


def test_jobs_without_a_timestamp_count_from_when_they_were_first_seen():
    seen = FirstSeen()
    looks = [(0, 2, 100), (0, 3, 110), (1, 2, 120), (2, 1, 130), (2, 1, 135)]
    assert [oldest(seen, *look) for look in looks] == [0, 10, 20, 0, 5]


@pytest.mark.parametrize(("claimed", "waiting"), [(5, 1), (0, 2)])
def test_the_estimate_starts_over_when_jobs_leave_uncounted(claimed, waiting):
    seen = FirstSeen()
    oldest(seen, 5, 2, 100)
    assert oldest(seen, claimed, waiting, 200) == 0


@given(st.lists(st.sampled_from(["push", "push", "take", "take and put back", "look"])))
def test_the_estimate_is_a_lower_bound(steps):
    seen, queue, claimed = FirstSeen(), [], 0
    for now, step in enumerate(steps, 1):
        if step == "push":
            queue.append(now)
        elif step == "look":
            assert oldest(seen, claimed, len(queue), now) <= (now - queue[0] if queue else 0)
        elif queue:
            claimed += 1
            del queue[: step == "take"]


def test_the_estimate_outlasts_a_queue_that_grows_for_long():
    seen = FirstSeen()
    assert [oldest(seen, 0, now, now) for now in range(1, 2049)][-1] == 2047


def test_a_survey_fits_its_datagram_and_keeps_the_longest_queues():
    queues = [QueueStats(f"queue-{n}", n, n / 3) for n in range(5000)]
    for queue in queues:
        queue.waits = [queue.waiting / 7]
    summary = summarise({"native": Stats([*queues, QueueStats("x" * ROOM, 10**6)]), "rq": "no"})
    assert len(pickle.dumps(summary)) < ROOM
    assert summary.queues[0].name == "queue-4999"
    assert len(summary.queues) + summary.queues_left_out == 5001
    assert summary.errors == {"rq": "no"}


def test_each_release_has_one_copy_of_what_it_shares():
    usages = {1: Usage(5, 100), 2: Usage(7, 90), 3: Usage(9, 100), 4: Usage(1, 50)}
    assert totals([[1, 2, 3, 99], [4]], usages) == MemoryTotals(used=172, saved=190, unmeasured=1)


def test_percentiles():
    assert percentiles(range(100, 0, -1)) == Waits(p50=50, p90=90, p99=99)
    assert percentiles([]) == Waits(p50=None, p90=None, p99=None)


def test_durations():
    seconds = (None, 0.00042, 0.25, 12.34, 119.9, 3725, 90000)
    assert " ".join(map(duration, seconds)) == "- 0.4ms 250ms 12.3s 1m59s 1h02m 1d01h"
