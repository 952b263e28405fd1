"""Heartbeats: the housekeeper renews its workers' leases, and acts on those that have expired."""

import time
from collections.abc import Sequence

from jobpool.engines.claiming.cancellation import Cancellations
from jobpool.engines.claiming.in_flight import NEXT_TICKET, worker_name
from jobpool.engines.claiming.prefetch import Recall
from jobpool.engines.claiming.recovery import Recovery
from jobpool.pool.engine import Context, Death, Ending, Housekeeping, PeriodicTask, WorkerIdentity
from jobpool.pool.log import log
from jobpool.queue.compat import check_server

PERIOD, IDLE_PERIOD = 2.0, 6.0  # at the longest


class ClaimsHousekeeping(Housekeeping):
    """The housekeeping of any engine whose workers hold `Claims`."""

    def __init__(self, context: Context, recovery: Recovery, tasks: Sequence[PeriodicTask]) -> None:
        claims = recovery.claims
        self._context, self._claims, self._tasks = context, claims, tasks
        self._recall, self._recovery = Recall(claims), recovery
        self._cancellations = Cancellations(claims.connection)
        self._next_heartbeat = self._next_for_idle = 0.0
        self._idle: dict[WorkerIdentity, int] = {}  # that held no job, each with its next ticket

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return self._tasks

    def recover(self, worker: WorkerIdentity, death: Death) -> Sequence[Ending]:
        return self._recovery.after_death(worker, death)

    def heartbeat(self, workers: Sequence[WorkerIdentity]) -> float:
        registered = [worker for worker in workers if worker.scratch[NEXT_TICKET]]
        pause = self._recall.overdue_prefetches(registered)
        if time.monotonic() >= self._next_heartbeat:
            self._renew_leases(registered)
        pause = min(pause, self._cancellations.deliver(registered))
        return min(pause, self._next_heartbeat - time.monotonic())

    def _renew_leases(self, workers: list[WorkerIdentity]) -> None:
        """Those who have done nothing since the last time get a longer lease, less often."""
        lease, now = self._context.state.config.settings.recover_after, time.monotonic()
        period, idle_period = min(PERIOD, lease / 5), min(IDLE_PERIOD, lease / 5)
        tickets = {worker: worker.scratch[NEXT_TICKET] for worker in workers}
        before, self._idle = self._idle, {}  # an outage may have cost any its lease
        idle = dict(tickets.items() & before.items()) if idle_period > period else {}
        held: dict[WorkerIdentity, list[int]] = {}
        if idle and now >= self._next_for_idle:
            held, _ = self._renew(list(idle), lease + idle_period - period)
            self._next_for_idle = now + idle_period - period / 2
        active, silent = self._renew([worker for worker in workers if worker not in idle], lease)
        if not self._next_heartbeat:
            for warning in check_server(self._claims.connection):
                log.warning("%s", warning)
        held |= active
        self._idle = {worker: tickets[worker] for worker in workers if not held.get(worker)}
        self._next_heartbeat = time.monotonic() + period
        self._recall.stranded_jobs(held, lease / 2)
        self._recovery.after_silence(silent)

    def _renew(
        self, workers: list[WorkerIdentity], lease: float
    ) -> tuple[dict[WorkerIdentity, list[int]], list[str]]:
        held, silent = self._claims.heartbeat(list(map(worker_name, workers)), lease)
        return dict(zip(workers, held, strict=True)), silent
