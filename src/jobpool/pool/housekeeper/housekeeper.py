"""The housekeeper: it watches workers from outside, where no job can hold it up.

The main thread keeps to this host, and never waits on a store. Each engine's steward has a thread,
and so has each chore.
"""

import select
import signal
import threading
import time
from dataclasses import replace
from functools import partial

from jobpool.pool import fork_safety
from jobpool.pool.engine import Housekeeping
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.housekeeper.threads import keep_doing
from jobpool.pool.housekeeper.timeouts import clear_remains, enforce
from jobpool.pool.log import Outage, reopen_logs
from jobpool.pool.messages import ManagerState
from jobpool.pool.processes import handle_signals, set_title
from jobpool.pool.scoreboard import HOUSEKEEPER, MANAGER
from jobpool.pool.worker_state import Ending, Row

TICK = 0.25
ORPHAN_TICK = 0.02  # no manager rings when an orphan dies
LAST_ATTEMPTS = 3.0  # then the rows stay, for the next pool in this run directory


class Ward:
    """One engine's rows, passed from the main thread to its steward's."""

    def __init__(self, engine: str, housekeeping: Housekeeping) -> None:
        self.housekeeping = housekeeping
        self.outage = Outage(f"the {engine} engine")
        self.living: dict[int, Row] = {}
        self.dead: dict[int, Row] = {}
        self.bell = threading.Event()


class Housekeeper:
    def __init__(self, generation: Generation, manager_state: ManagerState) -> None:
        self.generation, self.board = generation, generation.board
        self.context = Context(generation, manager_state)
        self.wards: dict[str, Ward] = {}
        self.kept: set[int] = set()
        self.orphaned = False

    def run(self) -> None:
        set_title("jobpool-housekeeper", self.generation.appname)
        handle_signals({signal.SIGHUP: reopen_logs})  # it leaves after the last worker, only then
        fork_safety.after_fork()
        for name, engine in self.generation.application.engines.items():
            self.context.housekeeping_by_engine[name] = engine.housekeeping(self.context)
            self._ward(name)
        periodic_tasks = [
            task
            for housekeeping in self.context.housekeeping_by_engine.values()
            for task in housekeeping.periodic_tasks()
        ]
        for task in (*periodic_tasks, *self.generation.services):
            outage = Outage(task.__name__.replace("_", " "))
            keep_doing(outage, partial(task, self.context), unless_told=self._store_is_away)

        last_alive = time.monotonic()
        while True:
            was_orphaned = self.orphaned
            self._adopt()
            pause = self._make_round()
            if not was_orphaned or any(ward.living for ward in self.wards.values()):
                last_alive = time.monotonic()
            elif not self.kept or time.monotonic() - last_alive > LAST_ATTEMPTS:
                return
            self._listen(pause)

    def _listen(self, timeout: float) -> None:
        mailbox, manager_pipe = (
            self.generation.to_housekeeper,
            self.generation.manager_pipe.descriptor,
        )
        poller = select.poll()
        for descriptor in (mailbox.reader, *(() if self.orphaned else (manager_pipe,))):
            poller.register(descriptor, select.POLLIN)
        if any(descriptor == manager_pipe for descriptor, _ in poller.poll(timeout * 1000)):
            self.orphaned = True
        for message in mailbox.collect():
            if message:
                self.context.brief(message)
            else:
                for ward in self.wards.values():
                    ward.bell.set()
        if self.orphaned:
            self.context.brief(
                replace(self.context.manager_state, current=False, leaving=True, first_start=False)
            )

    def _adopt(self) -> None:
        """Take on this generation's workers, and those that have lost manager and housekeeper."""
        for row in self.board.rows():
            if row.index in self.kept:
                continue
            ours = row.generation == self.board.generation
            if (ours or self.board.holder(row, MANAGER) is None) and self.board.take(
                row, HOUSEKEEPER
            ):
                if row.used:
                    self.kept.add(row.index)
                    self._ward(row.text("engine")).living[row.index] = row
                else:
                    self.board.release(row, HOUSEKEEPER)

    def _make_round(self) -> float:
        """Look at each living worker. Returns how long the next round may wait."""
        pause = ORPHAN_TICK if self.orphaned else TICK
        for ward in self.wards.values():
            for row in list(ward.living.values()):
                unwatched = self.orphaned or row.generation != self.board.generation
                if unwatched or row.reaped:
                    pause = min(pause, 0.002 if row.reaped else ORPHAN_TICK)
                    if self._is_dead(row):
                        if clear_remains(self.board, row):
                            ward.dead[row.index] = ward.living.pop(row.index)
                            ward.bell.set()
                        continue
                    if unwatched:
                        row.dismiss()
                enforce(self.board, row)
        return pause

    def _store_is_away(self) -> bool:
        return any(ward.outage.cause for ward in list(self.wards.values()))

    def _is_dead(self, row: Row) -> bool:
        watched = not row.reaped and self.board.holder(row, MANAGER) is not None
        return not watched and not self.board.alive(row)

    def _ward(self, engine: str) -> Ward:
        if engine not in self.wards:
            self.wards[engine] = ward = Ward(
                engine, self.context.housekeeping_by_engine.get(engine) or Housekeeping()
            )
            keep_doing(ward.outage, partial(self._attend, ward))
        return self.wards[engine]

    def _attend(self, ward: Ward) -> None:
        ward.bell.clear()
        try:
            for row in list(ward.dead.values()):
                self._settle(ward, row)
        finally:
            pause = ward.housekeeping.heartbeat(list(ward.living.values()))
        ward.bell.wait(min(pause, 60))

    def _settle(self, ward: Ward, row: Row) -> None:
        ward.dead[row.index] = ward.dead.pop(row.index)  # if it fails, others go first next time
        endings = ward.housekeeping.settle(row) or ()
        counted = [ending for ending in endings if ending is not Ending.INTERRUPTED]
        for ending in counted:
            row.endings[ending] += 1
        row.endings[Ending.INTERRUPTED] += max(row.running - len(counted), 0)
        del ward.dead[row.index]
        row.used = False
        self.board.release(row, HOUSEKEEPER)
        self.kept.discard(row.index)
