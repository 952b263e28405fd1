"""`--dev` in a worker: a line for each job, and a `breakpoint()` that no timeout cuts short."""

import contextlib
import fcntl
import os
import signal
import sys
import termios
import time
from typing import Any

from jobpool.pool.log import log
from jobpool.pool.running_jobs import Attempt, RunningJobs
from jobpool.pool.worker_state import Ending


class DevJobs(RunningJobs):
    """Logs what any engine tells it of a job."""

    def begin(self, name: str, *more: Any, **named: Any) -> Attempt:
        attempt = super().begin(name, *more, **named)
        if name:
            log.info("%s started, from %s", name, attempt.queue)
        return attempt

    def rename(self, attempt: Attempt, name: str) -> None:
        """RQ's jobs get their names only now, which may be in a process of their own."""
        if not attempt.name:
            log.info("%s started, from %s", name, attempt.queue)
        super().rename(attempt, name)

    def end(self, attempt: Attempt, ending: Ending, **named: Any) -> None:
        name, took = attempt.name or self._row.text("job"), time.monotonic() - attempt.started
        super().end(attempt, ending, **named)
        log.info("%s %s after %.3f s", name, ending.name.lower(), took)

    def breakpoint(self, *more: Any, **named: Any) -> None:
        """For `sys.breakpointhook`."""
        chosen = os.environ.get("PYTHONBREAKPOINT")
        if chosen != "0":
            self._lift_timeouts()
            _allow_reading_the_terminal()
        if chosen:
            sys.__breakpointhook__(*more, **named)
        else:
            import pdb  # slow to import

            pdb.Pdb(nosigint=True).set_trace(sys._getframe(1))

    def _lift_timeouts(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)  # RQ's too
        for attempt in self._running:
            attempt.deadline = 0.0
        self._row.deadline = 0.0


def _allow_reading_the_terminal() -> None:
    """RQ's work horse leads a background group, which may read any terminal but its own."""
    if os.getpgrp() == os.getpid():
        with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
            fcntl.ioctl(terminal, termios.TIOCNOTTY)
