"""`revoke(terminate=True)`: ending a task that runs, as a job is cancelled."""

import contextlib
import os
import signal
import time

from jobpool.engines.claiming.in_flight import UNDER_WAY, marks_of, worker_name
from jobpool.pool.engine import GRACE, Sidecar, WorkerIdentity

# Celery's SIGUSR1 raises SoftTimeLimitExceeded in a task, but the pool has its own use for it.
END_SOFTLY = signal.SIGVTALRM


class Terminations:
    """The tasks that have been told to end and have not yet."""

    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._pending: dict[str, tuple[int, float]] = {}  # by worker: the ticket, and when to kill

    def __bool__(self) -> bool:
        return bool(self._pending)

    def add(self, worker: WorkerIdentity, ticket: int, signal_number: int) -> None:
        if signal_number == signal.SIGUSR1:
            with contextlib.suppress(ProcessLookupError):
                os.kill(worker.pid, END_SOFTLY)
            return
        grace = 0 if signal_number == signal.SIGKILL else GRACE
        self._pending[worker_name(worker)] = ticket, time.monotonic() + grace

    def enforce(self) -> None:
        """Call it again and again, for a task may be just about to begin."""
        before, self._pending = self._pending, {}
        for worker in self._sidecar.workers("celery") if before else ():
            ticket, kill_at = before.get(name := worker_name(worker), (0, 0))
            if marks_of(worker).get(ticket) in UNDER_WAY:
                self._pending[name] = ticket, kill_at
                if time.monotonic() < kill_at:
                    worker.cancel(ticket)
                elif worker.running:
                    worker.kill_for_cancellation()
