"""The housekeeper's part for RQ: heartbeats, recovery, and running RQ's scheduler."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from jobpool.config import GroupSettings
from jobpool.engines.faults import SILENT, in_doubt
from jobpool.engines.rq.claims import ENDING, ENROLLED, Claims, host_of, worker_name
from jobpool.engines.rq.server import AWAY, Server, as_unavailable
from jobpool.pool.engine import Context, Death, Ending, Housekeeping, PeriodicTask, WorkerIdentity
from jobpool.pool.log import log

T = TypeVar("T")


class RqHousekeeping(Housekeeping):
    """The housekeeping of the groups of one RQ engine, which may use different servers."""

    def __init__(
        self, engine: str, server_of: Callable[[str, GroupSettings], Server], context: Context
    ) -> None:
        self._engine, self._server_of, self._context = engine, server_of, context
        self._claims: dict[str, Claims] = {}  # by worker; a reload may move its group meanwhile
        self._warned: set[str] = set()
        self._next_heartbeat = 0.0

    def heartbeat(self, workers: Sequence[WorkerIdentity]) -> float:
        if time.monotonic() >= self._next_heartbeat:
            lease = self._context.state.config.settings.recover_after
            living: dict[Claims, list[str]] = {}

            def add_worker(worker: WorkerIdentity) -> None:
                living.setdefault(self._claims_of(worker), []).append(worker_name(worker))

            def add_group(group: str) -> None:
                server = self._server(group)
                living.setdefault(server.claims, [])
                for warning in set(server.warnings) - self._warned:
                    self._warned.add(warning)
                    log.warning("%s", warning)

            def send(claims: Claims) -> None:
                silent = claims.heartbeat(living[claims], lease)
                doubted = in_doubt(silent, host_of)
                for name in silent:
                    claims.settle(name, "silent", SILENT, in_doubt=name in doubted)

            following = time.monotonic() + min(1.0, lease / 5)
            try:
                each(add_worker, [worker for worker in workers if worker.scratch[ENROLLED]])
                each(add_group, self._context.state.groups(self._engine))
            finally:
                each(send, list(living))
            self._next_heartbeat = following  # only now, or a skipped try would pass for a success
        return max(0.0, self._next_heartbeat - time.monotonic())

    def recover(self, worker: WorkerIdentity, death: Death) -> Sequence[Ending]:
        """A job that is to fail is counted by the next worker, which records that."""
        name, killed_for = worker_name(worker), death.killed_for
        blamed = not death.blameless and worker.scratch[ENDING] != Ending.INTERRUPTED
        where = "".join(f"\n{place}" for place in death.backtrace)
        failure = f"{type(killed_for).__name__}: {death.why_killed}{where}" if killed_for else ""
        try:
            if worker.scratch[ENROLLED]:
                blame = (death.how + where, failure) if blamed else ()
                self._claims_of(worker).settle(name, "dead", *blame, in_doubt=death.in_doubt)
        except AWAY:
            raise
        except Exception as error:  # a worker of an earlier release, whose group this one lacks
            log.warning("the job of %s, if any, waits for its lease to expire: %s", name, error)
        self._claims.pop(name, None)
        return ()

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return [PeriodicTask("scheduling rq jobs", self._schedule)]

    def _schedule(self) -> None:
        self._context.wait_for(lambda state: state.serving)
        try:
            each(self._enqueue_due, self._context.state.groups(self._engine))
        finally:
            time.sleep(1.005 - time.time() % 1)  # RQ schedules to the whole second

    def _enqueue_due(self, group: str) -> None:
        server = self._server(group)
        try:
            server.enqueue_due()
        except AWAY:
            server.reconnect()
            raise

    def _claims_of(self, worker: WorkerIdentity) -> Claims:
        if (name := worker_name(worker)) not in self._claims:
            self._claims[name] = self._server(worker.group).claims
        return self._claims[name]

    def _server(self, group: str) -> Server:
        return self._server_of(group, self._context.state.config.group(group))


def each(step: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `step` for all, and only then raise: a server that is down must hold up no other."""
    failure = None
    for item in items:
        try:
            with as_unavailable():
                step(item)
        except Exception as error:
            failure = error
    if failure:
        raise failure
