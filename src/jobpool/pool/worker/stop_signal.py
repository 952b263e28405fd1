"""Telling whether a job failed because a stop signal went to every process, its own included.

An init system may signal a whole service, and a terminal a whole process group. The job's
subprocesses then die at once, though the job itself would have been given time.
"""

import resource
import time
from subprocess import CalledProcessError

import psutil

from jobpool.pool.processes import STOP_SIGNALS

SIGNAL_LAG = 0.25  # processes are signalled one by one, and the worker may be the last
# As Python reports a death by one of them, and as a shell does.
STOPPED = frozenset(status for number in STOP_SIGNALS for status in (-number, 128 + number))


class StopSignal:
    """When this process last got a stop signal. The manager sends none: it writes orders."""

    def __init__(self) -> None:
        self._received_at = 0.0

    def receive(self) -> None:
        self._received_at = time.monotonic()

    def explains(self, error: BaseException, since: float) -> bool:
        """Whether the signal may have caused the error of a job that began at `since`.

        Any error counts, for programs answer a signal with any status, and jobs wrap that.
        """
        behind = (error, error.__cause__, error.__context__)
        if any(isinstance(e, CalledProcessError) and e.returncode in STOPPED for e in behind):
            deadline = time.monotonic() + SIGNAL_LAG
            while self._received_at < since and time.monotonic() < deadline:
                time.sleep(0.005)
        return self._received_at >= since and _has_had_subprocesses()


def _has_had_subprocesses() -> bool:
    return bool(psutil.Process().children() or any(resource.getrusage(resource.RUSAGE_CHILDREN)))
