"""The manager: it sleeps until an event, acts on it, reaps, and reconciles."""

import signal
import time
from collections.abc import Callable
from enum import StrEnum

from jobpool.config import Config
from jobpool.pool.control import Refused
from jobpool.pool.generation import Generation
from jobpool.pool.log import log, reopen_logs
from jobpool.pool.manager.burst import Burst
from jobpool.pool.manager.commands import Commands
from jobpool.pool.manager.counts import Counts
from jobpool.pool.manager.crew import WorkerSet
from jobpool.pool.manager.events import Event, Events, Request
from jobpool.pool.manager.host import Host
from jobpool.pool.manager.log_backlog import LogBacklog
from jobpool.pool.manager.orders import Allowance, Orders
from jobpool.pool.manager.reaper import Reaper
from jobpool.pool.manager.reload import Roster
from jobpool.pool.manager.sidecars import HousekeeperProcess
from jobpool.pool.manager.workers import Workers
from jobpool.pool.messages import LoadedCounts, ManagerState, StatsReport
from jobpool.pool.processes import INFO, set_title


class Phase(StrEnum):
    STARTING = "starting"
    RUNNING = "running"
    DRAINING = "draining"  # a later manager has taken over
    STOPPING = "stopping"


class Manager:
    def run(self) -> None:
        """Returns when the pool has ended or passed on. Raises Refused if it has failed."""
        self.events.take_signals()
        again = 0.0
        while not self.done:
            for event in self.events.wait(until=again):
                self._handle(event)
            self._reap()
            again = self._wind_down() if self.leaving else self._reconcile()
            self._publish()
            again = min(again, self.log_backlog.drain())
        if self.failure:
            raise self.failure

    def _signal_table(self) -> dict[signal.Signals, Callable[[], None]]:
        return {
            signal.SIGHUP: self.reload,
            signal.SIGQUIT: self.stop,
            signal.SIGTERM: self._terminate,
            signal.SIGINT: self._interrupt,
            signal.SIGWINCH: self._go_dormant,
            signal.SIGUSR1: self.orders.abort,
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
        self.demand = Counts(burst=generation.behaviour.burst)
        self.workforce = Workers(generation)
        self.roster = Roster(self.workforce, self.demand, config, host.bequest)
        self.orders = Orders(self.workforce, is_current=lambda: self.current)
        self.housekeeper = HousekeeperProcess(generation, self._manager_state, host.depart)
        self.log_backlog = LogBacklog()
        self._reaper = Reaper()
        self._burst = Burst(self.board) if generation.behaviour.burst else None
        self._reload_when_ready = False

    @property
    def crew(self) -> WorkerSet:
        return self.roster.crew

    @property
    def leaving(self) -> bool:
        return self.phase in (Phase.DRAINING, Phase.STOPPING)

    # The steps of the loop. Those that return a time say when it must come round again.

    def _handle(self, event: Event) -> None:
        match event:
            case signal.Signals() if not self.host.relay(event):
                self._signal_table()[event]()
            case Request():
                self.commands.serve(event)
            case StatsReport():
                self.demand.levels.update(event.levels)
                self.commands.surveyed(event)
            case LoadedCounts():
                self.roster.heard(event)

    def _reap(self) -> None:
        for pid, status in self._reaper.ended():
            if pid == self.housekeeper.pid:
                self.housekeeper.ended(status)
                self.done |= self.housekeeper.finished
            else:
                self.roster.ended(pid, status)
        self._reaper.kill_frozen(lambda pid: pid == self.housekeeper.pid or self.roster.idle(pid))

    def _reconcile(self) -> float:
        again = min(self.housekeeper.keep_up(), self.roster.reconcile())
        if self.phase is Phase.STARTING:
            return 0 if self._judge_start() else again
        if self._burst:
            if self._burst.is_over(self.crew):
                self.stop()
            return min(again, time.monotonic() + Burst.POLL)
        return again

    def _judge_start(self) -> bool:
        """Take office once the first workers are ready. True if the start is over, either way."""
        try:
            if not self.roster.ready_to_start():
                return False
            if bequest := self.host.take_office(self):
                self.demand.inherit(bequest)
        except Refused as error:
            self.failure = error
            self.stop()
            return True
        self.phase, self.current, self.has_served = Phase.RUNNING, True, True
        if bequest:  # before the start, or a paused pool's new workers would take jobs
            self.set_paused(self.demand.paused)
        self.roster.start()
        self._publish()
        self.host.announce(self)
        if self._reload_when_ready:
            self.reload()
        return True

    def _wind_down(self) -> float:
        """The housekeeper is let go last, for it settles the last worker's job."""
        again = 0.0 if self.done else self.housekeeper.keep_up()
        if self.phase is Phase.DRAINING:
            reopen_logs()  # HUP goes to the new manager now
        if self.workforce.rows:
            return again
        if self.orders.any_alive():  # an earlier manager's, whose end wakes nobody here
            return min(again, time.monotonic() + 0.05)
        self.housekeeper.let_go()
        return again

    def _publish(self) -> None:
        workers = list(self.workforce.rows)
        set_title("jobpool-manager", self.generation.appname, f"managing {workers}")
        self.housekeeper.brief()
        self.commands.tick()
        self.host.tick(self)

    def _manager_state(self) -> ManagerState:
        config, demand = self.crew.config, self.demand
        counts, wanted = demand.counts(config), demand.wanted(config)
        first_start = self.phase is Phase.STARTING and self.host.bequest is None
        surveys = self.commands.reports_asked
        return ManagerState(
            config, counts, wanted, self.current, self.leaving, first_start, surveys
        )

    # What signals and commands do.

    def reload(self, asker: Request | None = None) -> None:
        reopen_logs()
        self.housekeeper.signal(signal.SIGHUP)
        self.orders.reopen_logs()
        if self.phase is Phase.RUNNING:
            self.roster.reload(self.host.read_config, asker)
        else:
            self._reload_when_ready = True

    def stop(self, allowance: Allowance = lambda _: None) -> None:
        if not self.leaving:
            log.info("stopping once the running jobs have ended")
            self._leave(Phase.STOPPING)
        if self.current:
            self.host.stopping()
        self.orders.dismiss(allowance)

    def drain(self) -> None:
        log.info("a new manager has taken over; leaving once the running jobs have ended")
        self.current = False
        self._leave(Phase.DRAINING)

    def set_paused(self, paused: bool) -> None:
        if paused != self.demand.paused:
            log.info("paused: running jobs go on, and no others start" if paused else "resumed")
        self.demand.paused = paused
        self.orders.pause(paused)

    def _terminate(self) -> None:
        behaviour = self.generation.behaviour
        self.stop(behaviour.term_allowance)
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
            self.roster.go_dormant()

    def _leave(self, phase: Phase) -> None:
        self.phase = phase
        self.roster.disband(f"the manager is {phase}")
