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


class ClaimsHousekeeping(Housekeeping):
    """The housekeeping of any engine whose workers hold `Claims`."""

    def __init__(self, context: Context, recovery: Recovery, tasks: Sequence[PeriodicTask]) -> None:
        claims = recovery.claims
        self._context, self._claims, self._tasks = context, claims, tasks
        self._recall, self._recovery = Recall(claims), recovery
        self._cancellations = Cancellations(claims.connection)
        self._next_heartbeat = 0.0

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return self._tasks

    def recover(self, worker: WorkerIdentity, death: Death) -> Sequence[Ending]:
        return self._recovery.after_death(worker, death)

    def heartbeat(self, workers: Sequence[WorkerIdentity]) -> float:
        registered = [worker for worker in workers if worker.scratch[NEXT_TICKET]]
        pause = self._recall.overdue_prefetches(registered)
        if time.monotonic() >= self._next_heartbeat:
            lease = self._context.state.config.settings.recover_after
            held, silent = self._claims.heartbeat(list(map(worker_name, registered)), lease)
            if not self._next_heartbeat:
                for warning in check_server(self._claims.connection):
                    log.warning("%s", warning)
            self._next_heartbeat = time.monotonic() + min(2.0, lease / 5)
            self._recall.stranded_jobs(dict(zip(registered, held, strict=True)), lease / 2)
            self._recovery.after_silence(silent)
        pause = min(pause, self._cancellations.deliver(registered))
        return min(pause, self._next_heartbeat - time.monotonic())
