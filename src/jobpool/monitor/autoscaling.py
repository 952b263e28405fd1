"""Measuring the load of ranged groups, in the housekeeper, for `autoscale.decide`."""

import math
import time
from collections.abc import Mapping, Sequence

from jobpool.config import Count, QueueList
from jobpool.monitor.autoscale import Level, Load, decide
from jobpool.monitor.rows import by_group
from jobpool.pool.engine import Housekeeping, Stats
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.log import log
from jobpool.pool.worker_state import Row


class Autoscaler:
    def __init__(self) -> None:
        self._levels: dict[str, Level] = {}
        self._looked_at = 0.0

    def levels(self, context: Context, figures: Mapping[str, Stats]) -> dict[str, int]:
        """`figures` are by engine. A group whose store is away keeps its level."""
        manager_state, now = context.manager_state, time.monotonic()
        in_charge = manager_state.current and not manager_state.leaving
        ranged = {g: c for g, c in manager_state.counts.items() if in_charge and c.min < c.max}
        rows = by_group(context.generation.board.all_rows() if ranged else ())

        self._levels = {g: self._levels.get(g, Level(manager_state.wanted[g], now)) for g in ranged}
        for group, count in ranged.items():
            settings, level = manager_state.config.group(group), self._levels[group]
            if settings.engine not in figures:
                continue
            busy = self._busy(rows[group])
            if (
                type(context.housekeeping_by_engine[settings.engine]).figures
                is Housekeeping.figures
            ):
                count = Count(max(count.min, 1), count.max)  # only a worker can find the work
                load = _guessed_load(busy, rows[group], level.workers, now)
            else:
                load = _load(busy, group, figures[settings.engine], settings.concurrency)
            self._levels[group] = decided = decide(level, count, load, now)
            _report(group, level.workers, decided.workers, load)
        self._looked_at = now
        return {group: level.workers for group, level in self._levels.items()}

    def _busy(self, rows: Sequence[Row]) -> int:
        """Short jobs fall between two looks, so a job that ended meanwhile counts too."""
        running = sum(1 for row in rows if row.used and row.running)
        return running or any(row.ended > self._looked_at for row in rows)


def _load(busy: int, group: str, figures: Stats, concurrency: int) -> Load:
    serves = QueueList.parse(group).serves
    queues = [queue for queue in figures.queues if queue.waiting and serves(queue.name)]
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
