"""Cancelling a running job: the housekeeper tells its worker, and then has that killed."""

import time
from collections.abc import Sequence

from jobpool.engines.claiming.in_flight import RUNNING, UNDER_WAY, marks_of, worker_name
from jobpool.pool.engine import GRACE, WorkerIdentity
from jobpool.queue.connection import Connection

LOOK_EVERY, LOOK_AT_REST, TICK = 0.2, 0.7, 0.003


class Cancellations:
    """Passes cancellations on to workers. It asks Redis only while one of them runs a job."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._next_look = connection, 0.0
        self._since: dict[WorkerIdentity, dict[int, float]] = {}  # by ticket

    def deliver(self, workers: Sequence[WorkerIdentity]) -> float:
        """Returns the seconds until it must be called again."""
        now = time.monotonic()
        if now >= self._next_look:
            self._look(busy := [worker for worker in workers if worker.running], now)
            self._next_look = now + (LOOK_EVERY if busy else LOOK_AT_REST)
        pause = self._next_look - now
        for worker in self._since.keys() & workers if self._since else ():
            since, marks = self._since[worker], marks_of(worker)
            # A worker takes one order at a time. It changes an async job's mark when it has.
            if unaware := [ticket for ticket in since if marks.get(ticket) == RUNNING]:
                worker.cancel(unaware[0])
                pause = TICK if unaware[1:] else pause
            if any(marks.get(t) in UNDER_WAY and now > at + GRACE for t, at in since.items()):
                worker.kill_for_cancellation()
        return pause

    def _look(self, busy: list[WorkerIdentity], now: float) -> None:
        claims = self._connection.call("HKEYS", self._connection.keys.stopping) if busy else []
        workers = {worker_name(worker).encode(): worker for worker in busy} if claims else {}
        before, self._since = self._since, {}
        for name, _, ticket in (claim.rpartition(b"\0") for claim in claims):
            if worker := workers.get(name):
                since = before.get(worker, {}).get(int(ticket), now)
                self._since.setdefault(worker, {})[int(ticket)] = since
