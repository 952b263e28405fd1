"""What the pool's processes cost in memory, and what they save by sharing."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import psutil
from msgspec import Struct


class Usage(NamedTuple):
    """A process's memory, in bytes."""

    private: int
    shared: int


class MemoryTotals(Struct):
    """The bytes that a pool uses and saves, and the processes that were not measured."""

    used: int
    saved: int
    unmeasured: int


class Meter:
    """Measures processes' memory. That is slow, so a call has a budget, for the stalest first."""

    def __init__(self, budget: float) -> None:
        self._budget = budget
        self._readings: dict[int, tuple[float, Usage | None]] = {}

    def read_if_changed(self, changed: Mapping[int, float], min_age: float) -> dict[int, Usage]:
        """Measure a process anew only if it has worked since, and that is long enough ago."""
        since = time.monotonic() - min_age
        kept = {p for p, (at, _) in self._readings.items() if at > min(changed.get(p, 0), since)}
        return self.read(changed, kept)

    def read(self, pids: Iterable[int], kept: Collection[int] = ()) -> dict[int, Usage]:
        deadline = time.monotonic() + self._budget
        readings = {pid: self._readings.get(pid, (-math.inf, None)) for pid in pids if pid}
        for pid in sorted(readings.keys() - kept, key=lambda pid: readings[pid][0]):
            if (now := time.monotonic()) > deadline:
                break
            readings[pid] = now, _usage(pid)
        self._readings = readings
        return {pid: usage for pid, (_, usage) in readings.items() if usage}


def totals(families: Iterable[Iterable[int]], usages: Mapping[int, Usage]) -> MemoryTotals:
    """A family is a manager and its forks, which hold one copy of what they share."""
    used = saved = unmeasured = 0
    for family in families:
        pids = set(filter(None, family))
        measured = [usages[pid] for pid in pids if pid in usages]
        one_copy = max((usage.shared for usage in measured), default=0)
        used += one_copy + sum(usage.private for usage in measured)
        saved += sum(usage.shared for usage in measured) - one_copy
        unmeasured += len(pids) - len(measured)
    return MemoryTotals(used, saved, unmeasured)


def _usage(pid: int) -> Usage | None:
    try:
        info = psutil.Process(pid).memory_full_info()
    except psutil.Error:
        return None
    return Usage(info.uss, info.rss - info.uss)
