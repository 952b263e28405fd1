"""The manager's care of the log: writing its own backlog, and telling of dropped lines."""

import math
import time

from jobpool.pool import output
from jobpool.pool.log import log


class LogBacklog:
    def __init__(self) -> None:
        self._before = self._told = self._total()

    @property
    def dropped(self) -> int:
        """Lines that this generation has dropped."""
        return self._total() - self._before

    def drain(self) -> float:
        """Returns when to be called again."""
        drained = [stream.drain() for stream in output.STREAMS]
        if not all(drained):
            return time.monotonic() + output.POLL
        if output.stdout.flows and (total := self._total()) > self._told:
            log.warning("%d log line(s) could not be written, and were dropped", total - self._told)
            self._told = total
        return math.inf

    def _total(self) -> int:
        return sum(stream.dropped for stream in output.STREAMS)
