"""Which crew is at work, and how a reload puts another in its place."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from jobpool.config import Config, ConfigError
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager import readiness
from jobpool.pool.manager.counts import Counts
from jobpool.pool.manager.crew import WorkerSet
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.sidecars import Loader
from jobpool.pool.manager.workers import Workers
from jobpool.pool.messages import LoadedCounts


class Roster:
    def __init__(
        self,
        workforce: Workers,
        demand: Counts,
        config: Config,
        bequest: Mapping[str, Any] | None,
    ) -> None:
        self._workforce, self._demand, generation = workforce, demand, workforce.generation
        self._in_swap = bequest is not None
        if bequest:
            demand.inherit(bequest)
        self.crew = WorkerSet(workforce, config, released=not self._in_swap)
        loader = generation.application.loader
        self.loader = Loader(generation, config.environment, loader[1]) if loader else None
        self._started = False
        self._relief: WorkerSet | None = None  # the crew of a reload, until all of it is ready
        self._askers: list[Request] = []  # who waits for that

    def reconcile(self) -> float:
        """Returns when to call again."""
        demand, relief = self._demand, self._relief
        again = self.loader.keep_up() if self.loader else math.inf
        if self._started or self._counts_known:
            wanted = demand.wanted(self.crew.config)
            again = min(again, self.crew.reconcile(wanted, paused=demand.paused))
        if relief and self._counts_known:
            wanted = demand.wanted(relief.config, awake=True)
            again = min(again, relief.reconcile(wanted, paused=demand.paused))
            if self._judge_reload(relief):
                return 0
        if self._started:
            demand.forget_outdated_scales(self.crew.config)
        return again

    def ready_to_start(self) -> bool:
        """Raises Refused once the first crew plainly will not be."""
        if not self._counts_known:
            return False
        if not self._in_swap:
            daemon = self._workforce.generation.behaviour.daemon
            return readiness.at_first_start(self.crew, caller_waits=daemon)
        if self.loader and self._demand.loaded is None:
            raise Refused(f"the new config loader fails: {self.loader.outage.cause}")
        return readiness.in_swap(self.crew)

    def start(self) -> None:
        self._started = True
        self.crew.release()

    def reload(self, read_config: Callable[[], Config], asker: Request | None) -> None:
        """A good config supersedes a reload that is under way. A bad one leaves it alone."""
        askers = [asker] if asker else []
        try:
            config = read_config()
            if changed := self.crew.config.needs_swap(config):
                raise ConfigError(f"a reload cannot change {', '.join(changed)}; use jobpool swap")
            if not self.loader:
                config.require_workers()
        except ConfigError as error:
            _refuse(askers, Refused(str(error), status=2))
            return
        log.info("reloading %s", config.path or "the config")
        if self.loader:
            self.loader.reset()
        if self._relief:
            self._relief.dismiss()
        self._relief = WorkerSet(self._workforce, config, released=False)
        self._askers += askers

    def go_dormant(self) -> None:
        self._call_off_reload(Refused("WINCH has sent the workers away"))  # it would wake them
        self._demand.dormant = True

    def disband(self, why: str) -> None:
        self.crew.dismiss()
        self._call_off_reload(Refused(why))
        if self.loader:
            self.loader.kill()

    def heard(self, answer: LoadedCounts) -> None:
        if self.loader:
            self.loader.heard(answer)
        if answer.counts is not None:
            self._demand.loaded = answer.counts

    def ended(self, pid: int, status: int) -> None:
        """Any other process is a stranger, which has fallen to the manager as PID 1."""
        if pid in self._workforce.rows:
            row = self._workforce.reap(pid, status)
            for crew in filter(None, (self.crew, self._relief)):
                crew.on_exit(row)
        elif self.loader and pid == self.loader.pid:
            self.loader.ended(status)

    def idle(self, pid: int) -> bool:
        """Whether this is a worker with no job running."""
        row = self._workforce.rows.get(pid)
        return row is not None and not row.running

    def summary(self) -> str:
        wanted = self._demand.wanted(self.crew.config)
        return "; ".join(f"{group}: {count}" for group, count in wanted.items()) or "no workers"

    @property
    def _counts_known(self) -> bool:
        return not self.loader or self.loader.answered

    def _judge_reload(self, relief: WorkerSet) -> bool:
        """True if the reload is over, either way."""
        try:
            if not readiness.in_reload(relief, self.crew):
                return False
        except Refused as error:
            self._call_off_reload(error)
            return True
        self.crew.dismiss()
        self.crew, self._relief, self._demand.dormant = relief, None, False
        relief.release()
        log.info("reloaded: %s", self.summary())
        while self._askers:
            self._askers.pop().answer(summary=self.summary())
        return True

    def _call_off_reload(self, error: Refused) -> None:
        if self._relief:
            self._relief.dismiss()
            _refuse(self._askers, error)
            self._relief, self._askers = None, []


def _refuse(askers: list[Request], error: Refused) -> None:
    log.error("the reload was refused, and the pool goes on as it was: %s", error)
    for asker in askers:
        asker.refuse(error)
