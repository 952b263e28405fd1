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

from jobpool.pool import hygiene
from jobpool.pool.engine import Steward
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.housekeeper.enforcement import clear_remains, enforce
from jobpool.pool.housekeeper.threads import keep_doing
from jobpool.pool.log import Outage, reopen_logs
from jobpool.pool.messages import Briefing
from jobpool.pool.processes import handle_signals, set_title
from jobpool.pool.row import Ending, Row
from jobpool.pool.scoreboard import KEEPER, PARENT

TICK = 0.25
ORPHAN_TICK = 0.02  # no manager rings when an orphan dies
LAST_ATTEMPTS = 3.0  # then the rows stay, for the next pool in this run directory


class Ward:
    """One engine's rows, passed from the main thread to its steward's."""

    def __init__(self, engine: str, steward: Steward) -> None:
        self.steward = steward
        self.outage = Outage(f"the {engine} engine")
        self.living: dict[int, Row] = {}
        self.dead: dict[int, Row] = {}
        self.bell = threading.Event()


class Housekeeper:
    def __init__(self, generation: Generation, briefing: Briefing) -> None:
        self.generation, self.board = generation, generation.board
        self.desk = Desk(generation, briefing)
        self.wards: dict[str, Ward] = {}
        self.kept: set[int] = set()
        self.orphaned = False

    def run(self) -> None:
        set_title("jobpool-housekeeper", self.generation.appname)
        handle_signals({signal.SIGHUP: reopen_logs})  # it leaves after the last worker, only then
        hygiene.after_fork()
        for name, engine in self.generation.application.engines.items():
            self.desk.stewards[name] = engine.steward(self.desk)
            self._ward(name)
        chores = [chore for steward in self.desk.stewards.values() for chore in steward.chores()]
        for chore in (*chores, *self.generation.services):
            outage = Outage(chore.__name__.replace("_", " "))
            keep_doing(outage, partial(chore, self.desk), unless_told=self._store_is_away)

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
        mailbox, lifeline = self.generation.to_housekeeper, self.generation.lifeline.descriptor
        poller = select.poll()
        for descriptor in (mailbox.reader, *(() if self.orphaned else (lifeline,))):
            poller.register(descriptor, select.POLLIN)
        if any(descriptor == lifeline for descriptor, _ in poller.poll(timeout * 1000)):
            self.orphaned = True
        for message in mailbox.collect():
            if message:
                self.desk.brief(message)
            else:
                for ward in self.wards.values():
                    ward.bell.set()
        if self.orphaned:
            self.desk.brief(
                replace(self.desk.briefing, current=False, leaving=True, first_start=False)
            )

    def _adopt(self) -> None:
        """Take on this generation's workers, and those that have lost manager and housekeeper."""
        for row in self.board.rows():
            if row.index in self.kept:
                continue
            ours = row.generation == self.board.generation
            if (ours or self.board.holder(row, PARENT) is None) and self.board.take(row, KEEPER):
                if row.used:
                    self.kept.add(row.index)
                    self._ward(row.text("engine")).living[row.index] = row
                else:
                    self.board.release(row, KEEPER)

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
        watched = not row.reaped and self.board.holder(row, PARENT) is not None
        return not watched and not self.board.alive(row)

    def _ward(self, engine: str) -> Ward:
        if engine not in self.wards:
            self.wards[engine] = ward = Ward(engine, self.desk.stewards.get(engine) or Steward())
            keep_doing(ward.outage, partial(self._attend, ward))
        return self.wards[engine]

    def _attend(self, ward: Ward) -> None:
        ward.bell.clear()
        try:
            for row in list(ward.dead.values()):
                self._settle(ward, row)
        finally:
            pause = ward.steward.tend(list(ward.living.values()))
        ward.bell.wait(min(pause, 60))

    def _settle(self, ward: Ward, row: Row) -> None:
        ward.dead[row.index] = ward.dead.pop(row.index)  # if it fails, others go first next time
        endings = ward.steward.settle(row) or ()
        counted = [ending for ending in endings if ending is not Ending.INTERRUPTED]
        for ending in counted:
            row.endings[ending] += 1
        row.endings[Ending.INTERRUPTED] += max(row.running - len(counted), 0)
        del ward.dead[row.index]
        row.used = False
        self.board.release(row, KEEPER)
        self.kept.discard(row.index)
