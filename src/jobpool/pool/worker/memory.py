"""Whether a worker has outgrown `max_memory`."""

import resource

import psutil


class MemoryLimit:
    """Private memory takes milliseconds to measure, so it is read only when it may have grown."""

    def __init__(self, limit: int) -> None:
        self._process = psutil.Process()
        self._growth = (0, 0)
        self.used = self._process.memory_full_info().uss
        # No fork could meet such a limit, so this worker may at least grow by that much.
        self.unreachable = self.used > limit
        self._limit = limit + self.used if self.unreachable else limit

    def exceeded(self) -> bool:
        usage = resource.getrusage(resource.RUSAGE_SELF)
        growth = (usage.ru_minflt // 64, usage.ru_maxrss // 1024)
        if growth != self._growth:
            self._growth, self.used = growth, self._process.memory_full_info().uss
        return self.used > self._limit
