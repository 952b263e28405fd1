"""The housekeeper's side of RQ: leases, dead workers' jobs, the scheduler and the figures."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import TypeVar

from jobpool.config import GroupSettings, QueueList
from jobpool.engines.rq.claims import ENDING, ENROLLED, Claims, QueueCounts, worker_name
from jobpool.engines.rq.server import AWAY, Server, store_trouble
from jobpool.engines.rq.worker_factory import WorkerFactory
from jobpool.pool.engine import (
    Housekeeping,
    Pause,
    PeriodicTask,
    QueueStats,
    Stats,
    StoreUnavailable,
)
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.log import log
from jobpool.pool.worker.running_jobs import interrupt_for
from jobpool.pool.worker_state import Ending, Row, StopReason
from jobpool.queue.compat import fullness

T = TypeVar("T")


class RqHousekeeping(Housekeeping):
    def __init__(
        self, engine: str, factory: Callable[[GroupSettings], WorkerFactory], context: Context
    ) -> None:
        self._engine, self._factory_for, self._context = engine, factory, context
        self._mine = threading.local()
        self._homes: dict[str, Claims] = {}  # by worker; a reload may move its group meanwhile
        self._next_beat = 0.0

    def heartbeat(self, rows: Sequence[Row]) -> float:
        if time.monotonic() >= self._next_beat:
            patience = self._context.manager_state.config.settings.recover_after
            living: dict[Claims, list[str]] = {}

            def enlist(row: Row) -> None:
                living.setdefault(self._home(row), []).append(worker_name(row))

            def watch_over(group: str) -> None:
                living.setdefault(self._server(group).claims, [])

            self._next_beat = time.monotonic() + min(1.0, patience / 5)
            try:
                each(enlist, [row for row in rows if row.scratch[ENROLLED]])
                each(watch_over, self._groups())
            finally:
                each(partial(self._send_heartbeats, living, patience), list(living))
        return max(0.0, self._next_beat - time.monotonic())

    def settle(self, row: Row) -> None:
        if not row.scratch[ENROLLED]:
            return
        name = worker_name(row)
        try:
            with store_trouble():
                self._home(row).settle(name, "dead", *blame(row))
        except StoreUnavailable:
            raise
        except Exception as error:  # a worker of an earlier release, whose group this one lacks
            log.warning("the job of %s, if any, waits for its lease to lapse: %s", name, error)
        self._homes.pop(name, None)

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return [self.scheduling_rq_jobs]

    def scheduling_rq_jobs(self, context: Context) -> None:
        context.wait_for(lambda manager_state: manager_state.current and not manager_state.leaving)
        try:
            each(self._enqueue_due, self._groups())
        finally:
            time.sleep(1.005 - time.time() % 1)  # RQ schedules to the whole second

    def figures(self, groups: Sequence[str]) -> Stats:
        found: dict[tuple[str, str], QueueCounts] = {}
        figures, servers = Stats(), set()
        with store_trouble():
            for server in map(self._server, groups):
                claims, served = server.claims, server.queue_names()
                known = {*served, *claims.known_queues()}
                fresh = [name for name in known if (name, claims.address) not in found]
                found |= {(n, claims.address): t for n, t in claims.survey(fresh).items()}
                if server.factory.options.scheduler:
                    overdue = [found[name, claims.address].overdue for name in served]
                    figures.overdue = max([figures.overdue, *overdue])
                if claims.address not in servers:
                    servers.add(claims.address)
                    figures.full = figures.full or fullness(claims.connection, claims.address)
                    if claims.is_suspended():
                        figures.pauses.append(Pause("`rq suspend`", "`rq resume`", known))
        for (name, _), tally in sorted(found.items()):
            figures.queues.append(QueueStats(name, tally.waiting, tally.oldest))
            figures.delayed += tally.scheduled
            figures.failed += tally.failed
        return figures

    def _enqueue_due(self, group: str) -> None:
        server = self._server(group)
        try:
            server.enqueue_due()
        except AWAY:
            server.reconnect()
            raise

    def _send_heartbeats(
        self, living: dict[Claims, list[str]], patience: float, claims: Claims
    ) -> None:
        for name in claims.beat(living[claims], patience):
            claims.settle(name, "silent", "went silent with its host")

    def _groups(self) -> list[str]:
        return self._context.groups_of(self._engine)

    def _home(self, row: Row) -> Claims:
        if (name := worker_name(row)) not in self._homes:
            self._homes[name] = self._server(row.text("group")).claims
        return self._homes[name]

    def _server(self, group: str) -> Server:
        """Each thread has its own."""
        settings = self._context.manager_state.config.group(group)
        servers: dict[str, tuple[object, Server]] = vars(self._mine)
        if group not in servers or servers[group][0] != settings.rq:
            # Only the options: the group's other settings may by now be another engine's.
            server = Server(
                self._factory_for(GroupSettings(rq=settings.rq)), QueueList.parse(group)
            )
            servers[group] = settings.rq, server
            for warning in server.warnings:
                _warn_once(warning)
        return servers[group][1]


@cache
def _warn_once(warning: str) -> None:
    log.warning("%s", warning)


def blame(row: Row) -> tuple[str, str]:
    """How a worker died, if that counts against its job; and the failure, if one is due."""
    stop_reason = row.killed_for
    left_in_order = row.stop and not row.running and not row.trouble
    if (
        stop_reason is StopReason.SHUTDOWN
        or left_in_order
        or row.scratch[ENDING] == Ending.INTERRUPTED
    ):
        return "", ""
    if not stop_reason:
        return row.how_it_died, ""
    interrupt = interrupt_for(stop_reason, round(row.deadline - row.started))
    return row.how_it_died, f"{type(interrupt).__name__}: {interrupt}, did not end, and was killed"


def each(step: Callable[[T], object], items: Iterable[T]) -> None:
    """Groups may use different servers, and one that is down must not hold up the others."""
    failure = None
    for item in items:
        try:
            with store_trouble():
                step(item)
        except Exception as error:
            failure = error
    if failure:
        raise failure
