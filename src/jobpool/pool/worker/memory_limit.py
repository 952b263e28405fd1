"""`max_memory`: when a worker is over it, and whether that deserves a note."""

import resource
import time

import psutil

from jobpool.pool.notes import Notes, OverMemory

FEW_JOBS = 10


class MemoryLimit:
    """Tells when a worker is over `max_memory`. Measuring is slow, so it waits for growth."""

    def __init__(self, limit: int, group: str, notes: Notes) -> None:
        self._stated, self._group, self._notes = limit, group, notes
        self._process = psutil.Process()
        self._growth = (0, 0)
        self._first = self._last = self._process.memory_full_info()
        # No fork could meet such a limit, so this worker may at least grow by that much.
        self.unreachable = self.used > limit
        self._limit = limit + self.used if self.unreachable else limit

    @property
    def used(self) -> int:
        return self._last.uss

    def exceeded(self) -> bool:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        growth = (usage.ru_minflt // 64, usage.ru_maxrss // 1024)
        if growth != self._growth:
            self._growth, self._last = growth, self._process.memory_full_info()
        return self.used > self._limit

    def note_retirement(self, jobs: int) -> None:
        """Tell `status` if the worker has lasted for only a few jobs."""
        if jobs <= FEW_JOBS:
            # The copy of a shared page is private, but adds nothing to what is resident.
            copied = (self.used - self._first.uss) - (self._last.rss - self._first.rss)
            facts = jobs, self._stated, self.used, max(copied, 0), time.monotonic()
            self._notes.write(self._group, OverMemory(self._group, *facts))


def remove_outdated_note(limit: int | None, group: str, notes: Notes) -> None:
    """A reload may have changed the limit."""
    if notes.has(OverMemory, group) and any(
        note.group == group and note.limit != limit for note in notes.read(OverMemory)
    ):
        notes.remove(OverMemory, group)
