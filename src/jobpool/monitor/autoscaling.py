"""How many workers a `min..max` group should have: `decide`, and measuring the load for it."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from jobpool.config import Count, QueueList
from jobpool.pool.engine import ManagerState
from jobpool.pool.generation import Generation
from jobpool.pool.log import log
from jobpool.pool.scoreboard import by_group
from jobpool.pool.worker_state import Row
from jobpool.store import Stats

BACKLOG_AFTER = 0.2  # a job that has waited this long is a backlog
CALM = 15.0  # for this long a group must have had workers to spare before any leaves
STEP = 3.0  # between one step down and the next


class Load(NamedTuple):
    """What a group has to do."""

    busy: int  # workers in a job; at least 1 if any job ran since the last look
    backlog: int  # further workers that the waiting jobs would occupy
    oldest: float  # seconds for which the first of those has waited


class Level(NamedTuple):
    """A group's count within its range, and what decides when that may fall."""

    workers: int
    calm_since: float
    peak: int = 0  # the most that were busy since then


def decide(level: Level, count: Count, load: Load, now: float) -> Level:
    """Up at once, to what the backlog can use. Down by a quarter of the spare workers a step."""
    workers = min(max(level.workers, count.min), count.max)
    if load.backlog and not workers:
        return Level(min(load.backlog, count.max), now)
    if load.backlog and load.oldest >= BACKLOG_AFTER:
        # If none is busy they are paused or cannot start, and more would do no better.
        useful = load.busy + load.backlog if load.busy else 0
        return Level(min(max(workers, useful), count.max), now)

    peak = max(level.peak, load.busy)
    spare = workers - max(peak, count.min)
    if spare <= 0:
        return Level(workers, now)
    if now - level.calm_since < CALM:
        return Level(workers, level.calm_since, peak)
    return Level(workers - math.ceil(spare / 4), now - CALM + STEP, peak)


class Autoscaler:
    """Keeps the level of each ranged group, in the housekeeper."""

    def __init__(self, generation: Generation) -> None:
        self._board, self._engines = generation.board, generation.application.engines
        self._levels: dict[str, Level] = {}
        self._looked_at = 0.0

    def levels(self, state: ManagerState, stats: Mapping[str, Stats]) -> dict[str, int]:
        """`stats` are by engine. A group whose store is away keeps its level."""
        now = time.monotonic()
        ranged = {g: c for g, c in state.counts.items() if state.serving and c.min < c.max}
        rows = by_group(self._board.all_rows() if ranged else ())

        self._levels = {g: self._levels.get(g, Level(state.wanted[g], now)) for g in ranged}
        for group, count in ranged.items():
            settings, level = state.config.group(group), self._levels[group]
            if settings.engine not in stats:
                continue
            busy = self._busy(rows[group])
            if not self._engines[settings.engine].shows_queues:
                count = Count(max(count.min, 1), count.max)  # only a worker can find the work
                load = _guessed_load(busy, rows[group], level.workers, now)
            else:
                load = _load(busy, group, stats[settings.engine], settings.concurrency)
            self._levels[group] = decided = decide(level, count, load, now)
            _report(group, level.workers, decided.workers, load)
        self._looked_at = now
        return {group: level.workers for group, level in self._levels.items()}

    def _busy(self, rows: Sequence[Row]) -> int:
        """Short jobs fall between two looks, so a job that ended meanwhile counts too."""
        running = sum(1 for row in rows if row.used and row.running)
        return running or any(row.ended > self._looked_at for row in rows)


def _load(busy: int, group: str, stats: Stats, concurrency: int) -> Load:
    serves = QueueList.parse(group).serves
    queues = [queue for queue in stats.queues if queue.waiting and serves(queue.name)]
    waiting = sum(queue.waiting for queue in queues)
    oldest = max((math.inf if q.oldest is None else q.oldest for q in queues), default=0)
    return Load(busy, math.ceil(waiting / concurrency), oldest)


def _guessed_load(busy: int, rows: Sequence[Row], workers: int, now: float) -> Load:
    """For an engine that shows no queues: a job may have waited for as long as none was free."""
    starts = [row.started for row in rows if row.used and row.running]
    return Load(busy, 1, now - max(starts)) if len(starts) >= workers > 0 else Load(busy, 0, 0)


def _report(group: str, before: int, after: int, load: Load) -> None:
    if after != before:
        why = "jobs are waiting" if load.backlog else "workers are idle"
        log.info("scaling %s from %d to %d: %s", group, before, after, why)
