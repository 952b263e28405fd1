"""The manager: it sleeps until an event, acts on it, reaps, and reconciles."""

import signal
import socket
import time
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, Protocol

from jobpool.config import Config
from jobpool.pool.control import Refused, StatsSummary
from jobpool.pool.engine import ManagerState
from jobpool.pool.generation import Generation, LoadedCounts, SidecarReady, StatsReport
from jobpool.pool.log import LogBacklog, log, reopen_logs
from jobpool.pool.manager.counts import Counts
from jobpool.pool.manager.events import Event, Events, Reaper, Request
from jobpool.pool.manager.reload import Reload
from jobpool.pool.manager.sidecars import HousekeeperProcess, LoaderProcess, engine_sidecars
from jobpool.pool.manager.worker_set import WorkerSet
from jobpool.pool.manager.workers import Allowance, Workers
from jobpool.pool.processes import INFO, set_title

BURST_POLL = 0.02
LONGEST_SLEEP, UNTIL_NEXT_REPORT = 1.0, 2.5

Handover = Mapping[str, Any]  # the counts and the pause, which outlast a swap


class Phase(StrEnum):
    """A manager goes from STARTING to RUNNING, and from either to one of the last two."""

    STARTING = "starting"
    RUNNING = "running"
    DRAINING = "draining"  # a later manager has taken over
    STOPPING = "stopping"


class Host(Protocol):
    """The program around the manager, which deals with pidfiles, init systems and swaps."""

    handover: Handover | None  # from the running pool, if this one is to replace it
    outlives_workers: bool  # as PID 1 must, whose exit would kill them
    is_watched: bool  # by a watchdog, which `tick` feeds

    def read_config(self) -> Config: ...

    def take_over(self) -> tuple[socket.socket, Handover | None]:
        """Become the pool's current manager. Returns the control socket, and the last handover."""

    def on_ready(self) -> None:
        """The pool is at work."""

    def on_stop(self) -> None:
        """The pool was told to stop."""

    def on_info(self) -> None:
        """Signal 29."""

    def on_request(self, request: Request) -> None: ...

    def relay(self, number: signal.Signals) -> bool:
        """Pass a signal on, if this process is only a proxy for a later manager."""

    def tick(self) -> socket.socket | None:
        """Called in each round. Returns what else is to wake the manager."""

    def clean_up(self) -> None:
        """Called as the housekeeper ends, in case it is the last one out."""


class Manager:
    """The pool's state machine. It has one thread, and never waits on a store."""

    def run(self) -> None:
        """Returns when the pool has ended or passed on. Raises Refused if it has failed."""
        self.events.take_signals()
        again, also = 0.0, None
        while not self._done:
            for event in self.events.wait(again, also):
                self._handle(event)
            self._reap()
            again = self._wind_down() if self.leaving else self._reconcile()
            self._publish()
            also = self.host.tick()
            again = min(again, self.log_backlog.drain(), time.monotonic() + self._longest_sleep())
        if self._failure:
            raise self._failure

    def _signal_table(self) -> dict[signal.Signals, Callable[[], None]]:
        return {
            signal.SIGHUP: self.reload,
            signal.SIGQUIT: self.stop,
            signal.SIGTERM: self._terminate,
            signal.SIGINT: self._interrupt,
            signal.SIGWINCH: self._go_dormant,
            signal.SIGUSR1: self.workers.abort,
            signal.SIGUSR2: lambda: self.set_paused(True),
            signal.SIGCONT: lambda: self.set_paused(False),
            INFO: self.host.on_info,
        }

    def __init__(self, generation: Generation, config: Config, host: Host) -> None:
        self.generation, self.board, self.host = generation, generation.board, host
        self.phase, self.has_served = Phase.STARTING, False
        self.events, self.log_backlog = Events(generation.to_manager), LogBacklog()
        self.counts = Counts(burst=generation.behaviour.burst)
        if host.handover:
            self.counts.inherit(host.handover)
        self.workers = Workers(generation)
        self.sidecars = engine_sidecars(generation, self._state)
        at_once = host.handover is None and not self.sidecars  # nothing else has to get ready
        self.active = WorkerSet(self.workers, config, released=at_once)
        self.housekeeper = HousekeeperProcess(generation, self._state, host.clean_up)
        self._informed = [self.housekeeper, *self.sidecars.values()]
        loader = generation.application.loader
        self.loader = LoaderProcess(generation, config, loader[1]) if loader else None
        self.stats: StatsSummary | None = None  # the housekeeper's latest
        self.reported_at, self.reports_asked, self.reports_answered = time.monotonic(), 0, 0
        self._reload, self._reaper = Reload(host.read_config), Reaper()
        self._done = self._reload_when_ready = False
        self._failure: Refused | None = None
        self._last_activity = 0.0

    @property
    def leaving(self) -> bool:
        return self.phase in (Phase.DRAINING, Phase.STOPPING)

    def summary(self) -> str:
        wanted = self.counts.wanted(self.active.config)
        return "; ".join(f"{group}: {count}" for group, count in wanted.items()) or "no workers"

    # The steps of the loop. Those that return a time say when it must come round again.

    def _handle(self, event: Event) -> None:
        match event:
            case signal.Signals() if not self.host.relay(event):
                self._signal_table()[event]()
            case Request():
                self.host.on_request(event)
            case StatsReport():
                self.counts.levels.update(event.levels)
                self.stats = event.summary or self.stats
                self.reports_answered, self.reported_at = event.answers, time.monotonic()
            case SidecarReady():
                self.sidecars[event.name].was_ready = True
            case LoadedCounts() if self.loader:
                self.loader.heard(event)
                if event.counts is not None:
                    self.counts.loaded = event.counts

    def _reap(self) -> None:
        """Any other child is a stranger, which has fallen to the manager as PID 1."""
        rows = self.workers.rows
        others = {child.pid: child for child in (*self._informed, self.loader) if child}
        for pid, status in self._reaper.ended():
            if pid in rows:
                row = self.workers.reap(pid, status)
                for workers in filter(None, (self.active, self._reload.new)):
                    workers.on_exit(row)
            elif pid in others:
                others[pid].ended(status)
        self._done |= all(child.finished for child in self._informed)
        self._reaper.kill_frozen(lambda p: p in others or (p in rows and not rows[p].running))

    def _reconcile(self) -> float:
        counts, starting = self.counts, self.phase is Phase.STARTING
        again = min(child.keep_up() for child in (*self._informed, self.loader) if child)
        counts_known = not self.loader or self.loader.answered
        if counts_known or not starting:
            wanted = counts.wanted(self.active.config)
            again = min(again, self.active.reconcile(wanted, paused=counts.paused))
        if starting:
            return 0 if counts_known and self._finish_start() else again
        if counts_known and (new := self._reload.new):
            wanted = counts.wanted(new.config, awake=True)
            again = min(again, new.reconcile(wanted, paused=counts.paused))
            if self._reload.is_ready(self.active):
                self._finish_reload(new)
                return 0
        counts.forget_outdated_scales(self.active.config)
        if counts.burst:
            if self._burst_is_over():
                self.stop()
            return min(again, time.monotonic() + BURST_POLL)
        return again

    def _finish_start(self) -> bool:
        """Take over once the first workers are ready. True if the start is over, either way."""
        try:
            if not self._is_ready():
                return False
            self.events.listener, handover = self.host.take_over()
        except Refused as error:
            self.fail(error)
            return True
        self.phase, self.workers.current, self.has_served = Phase.RUNNING, True, True
        if handover:  # before the release, or a paused pool's new workers would take jobs
            self.counts.inherit(handover)
            self.set_paused(self.counts.paused)
        self.active.release()
        self._publish()
        self.host.on_ready()
        if self._reload_when_ready:
            self.reload()
        return True

    def _is_ready(self) -> bool:
        """Raises Refused once the first workers plainly will not be. A swap forgives nothing."""
        is_swap = self.host.handover is not None
        sidecars = all(each.has_started(must=is_swap) for each in self.sidecars.values())
        if not is_swap:
            caller_waits = self.generation.behaviour.daemon
            return self.active.is_ready_enough(caller_waits=caller_waits) and sidecars
        if self.loader and self.counts.loaded is None:
            raise Refused(f"the new config loader fails: {self.loader.outage.cause}")
        if cause := self.active.store_trouble():
            raise Refused(f"the new workers cannot reach their store: {cause}")
        return self.active.is_ready() and sidecars

    def _finish_reload(self, new: WorkerSet) -> None:
        self.active.dismiss()
        self.active, self.counts.dormant = new, False
        new.release()
        self._reload.finish(self.summary())

    def _burst_is_over(self) -> bool:
        """Whether every worker has found its queues empty since the last job anywhere ended."""
        rows = self.active.staying()
        drained_at = min((row.drained_at for row in rows), default=time.monotonic())
        if self.active.lacking() or any(r.running or r.stop or r.reaped for r in self.board.rows()):
            self._last_activity = time.monotonic()
        return bool(drained_at > max([self._last_activity, *(row.ended for row in rows)]))

    def _wind_down(self) -> float:
        """The housekeeper is let go last, for it settles the last worker's job."""
        again = 0.0 if self._done else min(child.keep_up() for child in self._informed)
        if self.phase is Phase.DRAINING:
            reopen_logs()  # HUP goes to the new manager now
        if self.workers.rows:
            return again
        if self.workers.any_alive():  # an earlier manager's, whose end wakes nobody here
            return min(again, time.monotonic() + 0.05)
        for child in self._informed:
            child.let_go()
        return again

    def _longest_sleep(self) -> float:
        """While nothing is under way, the housekeeper's reports bring the loop round."""
        if self.phase is not Phase.RUNNING or self._reload.new or self._reaper.has_frozen:
            return LONGEST_SLEEP
        has_just_heard = time.monotonic() < self.reported_at + 0.1
        is_awaited = self.host.is_watched or self.reports_answered < self.reports_asked
        return UNTIL_NEXT_REPORT if has_just_heard and not is_awaited else LONGEST_SLEEP

    def _publish(self) -> None:
        set_title("jobpool-manager", self.generation.appname, f"managing {list(self.workers.rows)}")
        for child in self._informed:
            child.update()

    def _state(self) -> ManagerState:
        config, current = self.active.config, self.workers.current
        counts = self.counts.ranges(config), self.counts.wanted(config)
        first_start = self.phase is Phase.STARTING and self.host.handover is None
        return ManagerState(config, *counts, current, self.leaving, first_start, self.reports_asked)

    # What signals, commands and the host can ask for.

    def reload(self, request: Request | None = None) -> None:
        reopen_logs()
        for child in self._informed:
            child.signal(signal.SIGHUP)
        self.workers.reopen_logs()
        if self.phase is not Phase.RUNNING:
            self._reload_when_ready = True
        elif self._reload.begin(self.active, request, needs_counts=not self.loader) and self.loader:
            self.loader.reset()

    def stop(self, allowance: Allowance = lambda _: None) -> None:
        if not self.leaving:
            log.info("%s", self.workers.describe_stop(allowance))
            self._leave(Phase.STOPPING)
        if self.workers.current:
            self.host.on_stop()
        self.workers.dismiss(allowance)

    def fail(self, error: Refused) -> None:
        """Stop, and have `run` raise this."""
        self._failure = error
        self.stop()

    def drain(self) -> None:
        """Give up the control socket and the port, and leave once the running jobs have ended."""
        log.info("a new manager has taken over; leaving once the running jobs have ended")
        self.workers.current = False
        self._leave(Phase.DRAINING)
        if self.generation.behaviour.dev:
            self._interrupt_jobs()
        if self.events.listener:
            self.events.listener.close()
            self.events.listener = None
        self.generation.close_http()

    def exit(self) -> None:
        """End the loop without waiting for the workers."""
        self._done = True

    def set_paused(self, paused: bool) -> None:
        if paused != self.counts.paused:
            log.info("paused: running jobs go on, and no others start" if paused else "resumed")
        self.counts.paused = paused
        self.workers.pause(paused)

    def _terminate(self) -> None:
        behaviour = self.generation.behaviour
        if self.leaving:  # without a deadline so far, perhaps
            log.info("%s", self.workers.describe_stop(behaviour.term_allowance))
        self.stop(behaviour.term_allowance)
        if behaviour.term == "graceful":
            self._done = not self.host.outlives_workers

    def _interrupt(self) -> None:
        if self.leaving or self.generation.behaviour.dev:
            self._interrupt_jobs()
        else:
            self.stop()
            self._done = not self.host.outlives_workers

    def _interrupt_jobs(self) -> None:
        log.info("interrupting the running jobs, which go back to their queues")
        self.stop(lambda _: 0)

    def _go_dormant(self) -> None:
        if self.generation.behaviour.daemon:  # in a terminal, WINCH only says that it was resized
            log.info("the workers leave as they come free; HUP brings them back")
            self._reload.cancel(Refused("WINCH has sent the workers away"))  # it would wake them
            self.counts.dormant = True

    def _leave(self, phase: Phase) -> None:
        self.phase = phase
        self.active.dismiss()
        self._reload.cancel(Refused(f"the manager is {phase}"))
        if self.loader:
            self.loader.kill()
