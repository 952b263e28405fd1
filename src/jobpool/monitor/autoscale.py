"""How many workers a `min..max` group should have, as a pure function."""

import math
from typing import NamedTuple

from jobpool.config import Count

PATIENCE = 0.2  # a job that has waited this long is a backlog
CALM = 15.0  # for this long a group must have had workers to spare before any leaves
STEP = 3.0  # between one step down and the next


class Load(NamedTuple):
    busy: int  # workers in a job; at least 1 if any job ran since the last look
    backlog: int  # further workers that the waiting jobs would occupy
    oldest: float  # seconds for which the first of those has waited


class Level(NamedTuple):
    workers: int
    calm_since: float
    peak: int = 0  # the most that were busy since then


def decide(level: Level, count: Count, load: Load, now: float) -> Level:
    """Up at once, to what the backlog can use. Down by a quarter of the spare workers a step."""
    workers = min(max(level.workers, count.min), count.max)
    if load.backlog and not workers:
        return Level(min(load.backlog, count.max), now)
    if load.backlog and load.oldest >= PATIENCE:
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
