"""The housekeeper: it watches workers from outside, where no job can hold it up.

The main thread keeps to this host, and never waits on a store. Each engine has a thread for its
heartbeats and recovery, and each periodic task has one.
"""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from jobpool.config.paths import digest
from jobpool.pool import fork_safety, stack_dump
from jobpool.pool.engine import (
    Context,
    Death,
    Housekeeping,
    ManagerState,
    PeriodicTask,
    WorkerIdentity,
)
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper import figures, timeouts
from jobpool.pool.log import Outage, log, reopen_logs
from jobpool.pool.processes import handle_signals, readable, set_title
from jobpool.pool.running_jobs import interrupt_for
from jobpool.pool.scoreboard import HOUSEKEEPER, MANAGER, Scoreboard
from jobpool.pool.worker_state import Ending, Row, State, StopReason
from jobpool.store import StoreUnavailable

POLL_INTERVAL = 0.25
POLL_AT_REST = 2.0  # less than the GRACE of a job that begins meanwhile
ORPHAN_POLL_INTERVAL = 0.02  # no manager tells when an orphan dies
LAST_ATTEMPTS = 3.0  # then the rows stay, for the next pool in this run directory
LAST_ANSWERS = 2.0
RETRY = 0.2
NOTICED_WITHIN = 3.0  # an outage, by an engine's heartbeats


@dataclass
class Adopted:
    """A worker that this housekeeper looks after."""

    row: Row
    record: WorkerIdentity
    death: Death | None = None  # judged once, so that a later death does not put it in doubt
    recovery_tried_at: float = 0


class Housekeeper:
    """Finds dead and overdue workers, and leaves after the manager and the last worker."""

    def __init__(self, generation: Generation, state: ManagerState) -> None:
        self.generation, self.board = generation, generation.board
        pool_id = digest(f"{os.uname().nodename} {self.board.run_dir.path}")
        self.context = Context(state, pool_id, burst=generation.behaviour.burst)
        self.engines: dict[str, EngineThread] = {}
        self.orphaned = False

    def run(self) -> None:
        set_title("jobpool-housekeeper", self.generation.appname)
        handle_signals({signal.SIGHUP: reopen_logs})  # it leaves after the last worker, only then
        fork_safety.after_fork()
        tasks = self._start_threads()
        last_alive = time.monotonic()
        while True:
            was_orphaned = self.orphaned
            if self._is_at_rest():
                self._listen(POLL_AT_REST)
                continue
            self._adopt()
            pause = self._make_round()
            engines = self.engines.values()
            if not was_orphaned or any(engine.living for engine in engines):
                last_alive = time.monotonic()
            elif not any(e.dead for e in engines) or time.monotonic() > last_alive + LAST_ATTEMPTS:
                break
            self._listen(pause)
        for finish in filter(None, (task.finish for task in tasks)):
            threading.Thread(target=finish).start()
        # Those and HTTP requests have the only threads that are not daemons.
        deadline = time.monotonic() + LAST_ANSWERS
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                with contextlib.suppress(RuntimeError):  # it is only just starting
                    thread.join(max(deadline - time.monotonic(), 0))

    def _start_threads(self) -> list[PeriodicTask]:
        deadlocks = partial(timeouts.end_deadlock, self.board, self.context)
        tasks = [PeriodicTask("ending waits for results", deadlocks)]
        for name, engine in self.generation.application.engines.items():
            housekeeping = engine.housekeeping(self.context)
            self.engines[name] = EngineThread(name, housekeeping, self.board)
            tasks += housekeeping.periodic_tasks()
        tasks += self.generation.services(self.generation, self.context)
        for task in tasks:
            repeat(Outage(task.name), task.run, unless_told=self._store_is_away)
        return tasks

    def _listen(self, timeout: float) -> None:
        mailbox, manager = self.generation.to_housekeeper, self.generation.manager_pipe.descriptor
        sources = [mailbox.reader.fileno(), *([] if self.orphaned else [manager])]
        self.orphaned |= manager in readable(sources, timeout)
        for message in mailbox.collect():
            if message:
                self.context.update(message)
            else:
                self._adopt()  # the worker that calls may be new
                for engine in self.engines.values():
                    engine.wakeup.set()
        if self.orphaned:
            state = replace(self.context.state, current=False, leaving=True, first_start=False)
            self.context.update(state)

    def _is_at_rest(self) -> bool:
        """Whether all workers are this generation's, adopted, and neither busy nor on their way."""
        rows, own = self.board.rows(), self.board.generation
        return (
            self.context.state.serving
            and len(rows) == sum(len(engine.living) for engine in self.engines.values())
            and not any(r.running or r.stop or r.reaped or r.generation != own for r in rows)
        )

    def _adopt(self) -> None:
        """Take on this generation's workers, and those that have lost manager and housekeeper."""
        adopted = {index for e in self.engines.values() for index in (*e.living, *e.dead)}
        for row in self.board.rows():
            ours = row.generation == self.board.generation
            if row.index in adopted or not (ours or self.board.holder(row, MANAGER) is None):
                continue
            if self.board.take(row, HOUSEKEEPER):
                if not row.used:
                    self.board.release(row, HOUSEKEEPER)
                    continue
                if (name := row.text("engine")) not in self.engines:  # an earlier release's
                    self.engines[name] = EngineThread(name, Housekeeping(), self.board)
                record = WorkerIdentity(row, self.board.run_dir, self.board.wake)
                self.engines[name].living[row.index] = Adopted(row, record)

    def _make_round(self) -> float:
        """Look at each living worker. Returns how long the next round may wait."""
        pause = ORPHAN_POLL_INTERVAL if self.orphaned else POLL_INTERVAL
        for engine in self.engines.values():
            for row in [each.row for each in engine.living.values()]:
                unwatched = self.orphaned or row.generation != self.board.generation
                if unwatched or row.reaped:
                    pause = min(pause, 0.002 if row.reaped else ORPHAN_POLL_INTERVAL)
                    if self._is_dead(row):
                        if timeouts.kill_leftovers(self.board, row):
                            engine.dead[row.index] = engine.living.pop(row.index)
                            engine.wakeup.set()
                        continue
                    if unwatched:
                        row.dismiss()
                timeouts.enforce(self.board, row)
        return pause

    def _store_is_away(self) -> bool:
        return any(engine.outage.cause for engine in list(self.engines.values()))

    def _is_dead(self, row: Row) -> bool:
        watched = not row.reaped and self.board.holder(row, MANAGER) is not None
        return not watched and not self.board.alive(row)


class EngineThread:
    """Calls one engine's Housekeeping for the workers that the main thread has found."""

    def __init__(self, engine: str, housekeeping: Housekeeping, board: Scoreboard) -> None:
        self.housekeeping, self.board = housekeeping, board
        self.living: dict[int, Adopted] = {}
        self.dead: dict[int, Adopted] = {}
        self.outage, self.wakeup = Outage(f"the {engine} engine"), threading.Event()
        self._died_together: set[tuple[bytes, int]] = set()  # workers' tokens and process ids
        repeat(self.outage, self._round)

    def _round(self) -> None:
        self.wakeup.clear()
        try:
            # One whose store is away goes last next time, so that it holds up no other.
            for worker in sorted(self.dead.values(), key=lambda each: each.recovery_tried_at):
                worker.recovery_tried_at = time.monotonic()
                self._recover(worker)
        finally:
            pause = self.housekeeping.heartbeat([w.record for w in list(self.living.values())])
        self.wakeup.wait(min(pause, 60))

    def _recover(self, worker: Adopted) -> None:
        row = worker.row
        worker.death = worker.death or self._death(row)
        endings = self.housekeeping.recover(worker.record, worker.death)
        figures.count_death(self.board.run_dir, row, worker.death)
        counted = [ending for ending in endings if ending is not Ending.INTERRUPTED]
        for ending in counted:
            row.endings[ending] += 1
        row.endings[Ending.INTERRUPTED] += max(row.running - len(counted), 0)
        row.used = False
        self.board.release(row, HOUSEKEEPER)
        del self.dead[row.index]

    def _death(self, row: Row) -> Death:
        board, reason = self.board, row.killed_for
        dead = {(r.token, r.pid) for r in board.rows() if r.running and not board.alive(r)}
        if len(dead) > 1:  # remembered, for the last of them to be recovered sees no other
            self._died_together = dead
        in_good_order = (row.stop or row.state == State.LEAVING) and not (
            row.running or row.trouble
        )
        blameless = reason in (StopReason.SHUTDOWN, StopReason.CANCELLATION) or bool(in_good_order)
        killed_for, stack = None, board.run_dir.stack(row.index)
        if reason and not blameless:
            killed_for = interrupt_for(reason, row.deadline - row.started)
        backtrace = stack_dump.take_backtrace(stack, crashed=not killed_for) if row.running else []
        in_doubt = (row.token, row.pid) in self._died_together
        return Death(row.how_it_died, blameless, in_doubt, killed_for, backtrace, not row.reaped)


def repeat(
    outage: Outage, step: Callable[[], None], unless_told: Callable[[], bool] | None = None
) -> None:
    """Call `step` over and over in a thread, whatever it raises.

    Every thread meets a store's outage, and one is to log it. The others pass `unless_told`, and
    speak only of trouble that lasts while that one has none.
    """

    def loop() -> None:
        untold_since = None
        while True:
            try:
                step()
            except StoreUnavailable as error:
                now = time.monotonic()
                untold_since = None if unless_told and unless_told() else untold_since or now
                if not unless_told or (untold_since and now > untold_since + NOTICED_WITHIN):
                    outage.began(error)
            except Exception as error:
                if outage.cause is None:
                    log.exception("%s failed", outage.what)
                outage.began(error)
            else:
                untold_since = None
                outage.ended()
                continue
            time.sleep(RETRY)

    threading.Thread(target=loop, name=outage.what, daemon=True).start()
