"""The housekeeper's side of RQ: leases, dead workers' jobs, the scheduler and the figures."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import TypeVar

from jobpool.config import GroupSettings, QueueList
from jobpool.engines.rq.ledger import ENDING, ENROLLED, Ledger, Tally, worker_name
from jobpool.engines.rq.recipe import Recipe
from jobpool.engines.rq.station import AWAY, Station, store_trouble
from jobpool.pool.engine import Chore, Figures, Pause, QueueFigures, Steward, StoreAway
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.log import log
from jobpool.pool.row import Ending, Row, Verdict
from jobpool.pool.worker.runs import interrupt_for
from jobpool.queue.compat import fullness

T = TypeVar("T")


class RqSteward(Steward):
    def __init__(self, engine: str, recipe: Callable[[GroupSettings], Recipe], desk: Desk) -> None:
        self._engine, self._recipe, self._desk = engine, recipe, desk
        self._mine = threading.local()
        self._homes: dict[str, Ledger] = {}  # by worker; a reload may move its group meanwhile
        self._next_beat = 0.0

    def tend(self, rows: Sequence[Row]) -> float:
        if time.monotonic() >= self._next_beat:
            patience = self._desk.briefing.config.settings.recover_after
            living: dict[Ledger, list[str]] = {}

            def enlist(row: Row) -> None:
                living.setdefault(self._home(row), []).append(worker_name(row))

            def watch_over(group: str) -> None:
                living.setdefault(self._station(group).ledger, [])

            self._next_beat = time.monotonic() + min(1.0, patience / 5)
            try:
                each(enlist, [row for row in rows if row.memo[ENROLLED]])
                each(watch_over, self._groups())
            finally:
                each(partial(self._beat, living, patience), list(living))
        return max(0.0, self._next_beat - time.monotonic())

    def settle(self, row: Row) -> None:
        if not row.memo[ENROLLED]:
            return
        name = worker_name(row)
        try:
            with store_trouble():
                self._home(row).settle(name, "dead", *blame(row))
        except StoreAway:
            raise
        except Exception as error:  # a worker of an earlier release, whose group this one lacks
            log.warning("the job of %s, if any, waits for its lease to lapse: %s", name, error)
        self._homes.pop(name, None)

    def chores(self) -> Sequence[Chore]:
        return [self.scheduling_rq_jobs]

    def scheduling_rq_jobs(self, desk: Desk) -> None:
        desk.wait_for(lambda briefing: briefing.current and not briefing.leaving)
        try:
            each(self._enqueue_due, self._groups())
        finally:
            time.sleep(1.005 - time.time() % 1)  # RQ schedules to the whole second

    def figures(self, groups: Sequence[str]) -> Figures:
        found: dict[tuple[str, str], Tally] = {}
        figures, servers = Figures(), set()
        with store_trouble():
            for station in map(self._station, groups):
                ledger, served = station.ledger, station.queue_names()
                known = {*served, *ledger.known_queues()}
                fresh = [name for name in known if (name, ledger.address) not in found]
                found |= {(n, ledger.address): t for n, t in ledger.survey(fresh).items()}
                if station.recipe.options.scheduler:
                    overdue = [found[name, ledger.address].overdue for name in served]
                    figures.overdue = max([figures.overdue, *overdue])
                if ledger.address not in servers:
                    servers.add(ledger.address)
                    figures.full = figures.full or fullness(ledger.link, ledger.address)
                    if ledger.is_suspended():
                        figures.pauses.append(Pause("`rq suspend`", "`rq resume`", known))
        for (name, _), tally in sorted(found.items()):
            figures.queues.append(QueueFigures(name, tally.waiting, tally.oldest))
            figures.delayed += tally.scheduled
            figures.failed += tally.failed
        return figures

    def _enqueue_due(self, group: str) -> None:
        station = self._station(group)
        try:
            station.enqueue_due()
        except AWAY:
            station.reconnect()
            raise

    def _beat(self, living: dict[Ledger, list[str]], patience: float, ledger: Ledger) -> None:
        for name in ledger.beat(living[ledger], patience):
            ledger.settle(name, "silent", "went silent with its host")

    def _groups(self) -> list[str]:
        return self._desk.groups_of(self._engine)

    def _home(self, row: Row) -> Ledger:
        if (name := worker_name(row)) not in self._homes:
            self._homes[name] = self._station(row.text("group")).ledger
        return self._homes[name]

    def _station(self, group: str) -> Station:
        """Each thread has its own."""
        settings = self._desk.briefing.config.group(group)
        stations: dict[str, tuple[object, Station]] = vars(self._mine)
        if group not in stations or stations[group][0] != settings.rq:
            # Only the options: the group's other settings may by now be another engine's.
            station = Station(self._recipe(GroupSettings(rq=settings.rq)), QueueList.parse(group))
            stations[group] = settings.rq, station
            for warning in station.warnings:
                _warn_once(warning)
        return stations[group][1]


@cache
def _warn_once(warning: str) -> None:
    log.warning("%s", warning)


def blame(row: Row) -> tuple[str, str]:
    """How a worker died, if that counts against its job; and the failure, if one is due."""
    verdict = row.killed_for
    left_in_order = row.stop and not row.running and not row.trouble
    if verdict is Verdict.SHUTDOWN or left_in_order or row.memo[ENDING] == Ending.INTERRUPTED:
        return "", ""
    if not verdict:
        return row.how_it_died, ""
    interrupt = interrupt_for(verdict, round(row.deadline - row.started))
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
