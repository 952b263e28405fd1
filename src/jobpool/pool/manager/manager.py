"""The manager: it reaps, reconciles, sleeps until the next event, and acts on that."""

import os
import signal
import time
from collections.abc import Callable
from enum import StrEnum

from jobpool.config import Config, ConfigError
from jobpool.pool.control import Refused
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper.housekeeper import Housekeeper
from jobpool.pool.log import log, reopen_logs
from jobpool.pool.manager import readiness
from jobpool.pool.manager.burst import Burst
from jobpool.pool.manager.commands import Commands
from jobpool.pool.manager.crew import Crew
from jobpool.pool.manager.demand import Demand
from jobpool.pool.manager.events import Event, Events, Request
from jobpool.pool.manager.host import Host
from jobpool.pool.manager.sidecars import Loader, Sidecar
from jobpool.pool.manager.workforce import Workforce
from jobpool.pool.messages import Briefing, Loaded, Survey
from jobpool.pool.processes import INFO, set_title
from jobpool.pool.row import Row
from jobpool.pool.scoreboard import KEEPER, LIFE


class Phase(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    DRAINING = "draining"  # a later manager has taken over
    STOPPING = "stopping"


class Manager:
    def run(self) -> None:
        """Returns when the pool has ended or passed on. Raises Refused if it never got ready."""
        self.events.take_signals()
        again = 0.0
        while not self.done:
            for event in self.events.wait(min(again - time.monotonic(), 1)):
                self._handle(event)
            self._reap()
            again = self._wind_down() if self.leaving else self._reconcile()
            self._publish()
        if self.failure:
            raise self.failure

    def _signal_table(self) -> dict[signal.Signals, Callable[[], None]]:
        return {
            signal.SIGHUP: self.reload,
            signal.SIGQUIT: self.stop,
            signal.SIGTERM: self._terminate,
            signal.SIGINT: self._interrupt,
            signal.SIGWINCH: self._go_dormant,
            signal.SIGUSR1: lambda: self._order(abort_at=time.monotonic()),
            signal.SIGUSR2: lambda: self.set_paused(True),
            signal.SIGCONT: lambda: self.set_paused(False),
            INFO: lambda: self.host.inform(self),
        }

    def __init__(self, generation: Generation, config: Config, host: Host) -> None:
        self.generation, self.board, self.host = generation, generation.board, host
        self.phase = Phase.STARTING
        self.current = False  # whether this is the manager that the pool's signals go to
        self.has_served = False  # whether it ever was
        self.done = False
        self.failure: Refused | None = None
        self.events = Events(generation.to_manager)
        self.commands = Commands(self)
        self.demand = Demand()
        if host.bequest:
            self.demand.inherit(host.bequest)
        self.workforce = Workforce(generation)
        self.crew = Crew(self.workforce, config, released=host.bequest is None)
        self.relief: Crew | None = None  # the crew of a reload, until all of it is ready
        self.housekeeper = Sidecar("housekeeper", self._keep_house, generation)
        loader = generation.application.loader
        self.loader = Loader(generation, config.environment, loader[1]) if loader else None
        self._burst = Burst(self.board)
        self._briefed: Briefing | None = None
        self._reload_when_ready = False
        self._released_housekeeper = False

    @property
    def leaving(self) -> bool:
        return self.phase in (Phase.DRAINING, Phase.STOPPING)

    # What signals and commands do.

    def reload(self) -> None:
        self.reopen_logs()
        if self.phase is not Phase.RUNNING:
            self._reload_when_ready = True
            return
        try:
            config = self.host.read_config()
            if changed := self.crew.config.needs_swap(config):
                raise ConfigError(f"a reload cannot change {', '.join(changed)}; use jobpool swap")
            if not self.loader:
                config.require_workers()
        except ConfigError as error:
            self._end_reload(Refused(str(error), status=2))
            return
        log.info("reloading %s", config.path or "the config")
        if self.loader:
            self.loader.reset()
        if self.relief:
            self.relief.dismiss()
        self.relief = Crew(self.workforce, config, released=False)

    def stop(self, allowance: Callable[[Row], float | None] = lambda _: None) -> None:
        if not self.leaving:
            log.info("stopping once the running jobs have ended")
            self._leave(Phase.STOPPING)
        if self.current:
            self.host.stopping()
        for row in self._rows_in_charge():
            row.dismiss(allowance(row) if row.ready_at else 0)
            self.board.nudge(row)

    def drain(self) -> None:
        log.info("a new manager has taken over; leaving once the running jobs have ended")
        self.current = False
        self._leave(Phase.DRAINING)

    def set_paused(self, paused: bool) -> None:
        if paused != self.demand.paused:
            log.info("paused: running jobs go on, and no others start" if paused else "resumed")
        self.demand.paused = paused
        self._order(paused=paused)

    def _terminate(self) -> None:
        behaviour = self.generation.behaviour
        self.stop(lambda row: behaviour.term_allowance(row.shutdown_timeout))
        if behaviour.term == "graceful":
            self.done = not self.host.outlives_workers

    def _interrupt(self) -> None:
        if self.leaving:
            log.info("interrupting the running jobs, which go back to their queues")
            self.stop(lambda _: 0)
        else:
            self.stop()
            self.done = not self.host.outlives_workers

    def _go_dormant(self) -> None:
        if self.generation.behaviour.daemon:  # in a terminal, WINCH only says that it was resized
            log.info("the workers leave as they come free; HUP brings them back")
            self.demand.dormant = True

    # The steps of the loop.

    def _handle(self, event: Event) -> None:
        match event:
            case signal.Signals() if not self.host.relay(event):
                self._signal_table()[event]()
            case Request():
                self.commands.serve(event)
            case Survey():
                self.demand.levels.update(event.levels)
                self.commands.surveyed(event)
            case Loaded() if self.loader:
                self.loader.heard(event)
                if event.counts is not None:
                    self.demand.loaded = event.counts

    def _reap(self) -> None:
        """As PID 1 it also reaps strangers."""
        while True:
            try:
                pid, code = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            status = os.waitstatus_to_exitcode(code)
            if pid in self.workforce.rows:
                row = self.workforce.bury(pid, status)
                for crew in filter(None, (self.crew, self.relief)):
                    crew.mourn(row)
            elif pid == self.housekeeper.pid:
                self.housekeeper.ended(status)
                self.done |= self._released_housekeeper and status >= 0
            elif self.loader and pid == self.loader.pid:
                self.loader.ended(status)

    def _reconcile(self) -> float:
        """Returns when the loop must come round again."""
        demand, loader = self.demand, self.loader
        again = [self.housekeeper.keep_up(), *([loader.keep_up()] if loader else [])]
        counts_known = not loader or loader.answered
        if counts_known or self.current:
            again.append(self.crew.reconcile(demand.wanted(self.crew.config), paused=demand.paused))
        if counts_known and self.relief:
            wanted = demand.wanted(self.relief.config, awake=True)
            again.append(self.relief.reconcile(wanted, paused=demand.paused))
            if self._judge_reload(self.relief):
                return 0
        if counts_known and self.phase is Phase.STARTING and self._judge_start():
            return 0
        if self.current:
            demand.forget_outdated_scales(self.crew.config)
            if self.generation.behaviour.burst:
                if self._burst.is_over(self.crew):
                    self.stop()
                again.append(time.monotonic() + 0.02)
        return min(again)

    def _judge_start(self) -> bool:
        """True if the start has come to an end, for better or worse."""
        try:
            if self.host.bequest is None:
                daemon = self.generation.behaviour.daemon
                ready = readiness.at_first_start(self.crew, caller_waits=daemon)
            elif self.loader and self.demand.loaded is None:
                raise Refused(f"the new config loader fails: {self.loader.outage.cause}")
            else:
                ready = readiness.in_swap(self.crew)
            if not ready:
                return False
            if bequest := self.host.take_office(self):
                self.demand.inherit(bequest)
        except Refused as error:
            self.failure = error
            self.stop()
            return True
        self.phase, self.current, self.has_served = Phase.RUNNING, True, True
        self.set_paused(self.demand.paused)
        self.crew.release()
        self._publish()
        self.host.announce(self)
        if self._reload_when_ready:
            self.reload()
        return True

    def _judge_reload(self, relief: Crew) -> bool:
        try:
            if not readiness.in_reload(relief, self.crew):
                return False
        except Refused as error:
            relief.dismiss()
            self._end_reload(error)
        else:
            self.crew.dismiss()
            self.crew, self.demand.dormant = relief, False
            relief.release()
            self._end_reload(None)
        self.relief = None
        return True

    def _wind_down(self) -> float:
        """The housekeeper is let go last, for it settles the last worker's job."""
        again = 0.0 if self.done else self.housekeeper.keep_up()
        if self.phase is Phase.DRAINING:
            reopen_logs()  # HUP goes to the new manager now
        if self.workforce.rows or any(map(self.board.alive, self._rows_in_charge())):
            return min(again, time.monotonic() + (1 if self.workforce.rows else 0.05))
        self._released_housekeeper = True
        self.generation.lifeline.cut()
        return again

    def _publish(self) -> None:
        set_title(
            "jobpool-manager", self.generation.appname, f"managing {list(self.workforce.rows)}"
        )
        briefing = self._briefing()
        if briefing != self._briefed and self.generation.to_housekeeper.post(briefing):
            self._briefed = briefing
        self.commands.tick()
        self.host.tick(self)

    # Helpers.

    def _briefing(self) -> Briefing:
        config, demand = self.crew.config, self.demand
        counts, wanted = demand.counts(config), demand.wanted(config)
        first_start = self.phase is Phase.STARTING and self.host.bequest is None
        surveys = self.commands.surveys_asked
        return Briefing(config, counts, wanted, self.current, self.leaving, first_start, surveys)

    def _keep_house(self) -> None:
        Housekeeper(self.generation, self._briefing()).run()
        log.disabled = True  # its threads are about to lose the embedded server, which is no news
        self.host.depart()

    def _leave(self, phase: Phase) -> None:
        self.phase = phase
        self.crew.dismiss()
        if self.relief:
            self.relief.dismiss()
            self.relief = None
            self._end_reload(Refused(f"the manager is {phase}"))
        if self.loader:
            self.loader.kill()

    def _end_reload(self, error: Refused | None) -> None:
        if error:
            log.error("the reload was refused, and the pool goes on as it was: %s", error)
        else:
            log.info("reloaded: %s", self.commands.summary())
        self.commands.reload_ended(error)

    def _rows_in_charge(self) -> list[Row]:
        """The current manager also answers for the workers that earlier ones left behind."""
        return self.board.rows() if self.current else list(self.workforce.rows.values())

    def _order(self, **orders: object) -> None:
        for row in self._rows_in_charge():
            for name, value in orders.items():
                setattr(row, name, value)
            self.board.nudge(row)

    def reopen_logs(self) -> None:
        reopen_logs()
        self.housekeeper.signal(signal.SIGHUP)
        for pid in self.workforce.rows:
            os.kill(pid, signal.SIGHUP)
        for row in self._rows_in_charge():
            if row.generation != self.board.generation:
                for holder in (LIFE, KEEPER):  # the worker, and its housekeeper
                    self.board.signal(row, signal.SIGHUP, holder)
