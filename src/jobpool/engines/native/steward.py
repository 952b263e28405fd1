"""The housekeeper's side of the native engine: heartbeats, and jobs that nobody is running."""

import math
import time
from collections.abc import Sequence

from jobpool.engines.native import fates
from jobpool.engines.native.figures import Surveyor
from jobpool.engines.native.ledger import (
    BATCH_AT,
    BATCH_END,
    DONE,
    NEXT_TICKET,
    RECALLED,
    WAITING,
    Ledger,
    worker_name,
)
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.engines.native.upkeep import Upkeep
from jobpool.pool.engine import Chore, Figures, Steward
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.log import log
from jobpool.pool.row import Row
from jobpool.queue import outcome as outcomes
from jobpool.queue import scripts
from jobpool.queue.app import App
from jobpool.queue.outcome import Claim, Outcome

BATCH_TICK, OVERDUE_BATCH, BATCH_VIGIL = 0.01, 0.015, 1.0
RECALL_SETTLES = 0.002  # far longer than a write takes to reach another core


class NativeSteward(Steward):
    def __init__(self, app: App, desk: Desk) -> None:
        self.app, self.desk, self.store = app, desk, app.store()
        self.link = self.store.link()
        self._surveyor = Surveyor(self.store)
        self._next_beat = 0.0
        self._last_beat = self._steady_since = 0  # on Redis's clock
        self._warned = False
        self._recalled: dict[int, tuple[bytes, int]] = {}  # the last batch dealt with, by row

    def chores(self) -> Sequence[Chore]:
        return Upkeep(self.app).chores()

    @as_store_trouble
    def figures(self, groups: Sequence[str]) -> Figures:
        return self._surveyor.figures(groups)

    @as_store_trouble
    def tend(self, rows: Sequence[Row]) -> float:
        ledgers = [(row, ledger) for row in rows if (ledger := Ledger(row)).words[NEXT_TICKET]]
        pause = self._recall_overdue_batches(ledgers)
        if time.monotonic() >= self._next_beat:
            self._beat([row for row, _ in ledgers])
        return min(pause, self._next_beat - time.monotonic())

    @as_store_trouble
    def settle(self, row: Row) -> None:
        if row.trouble and not Ledger(row).words[NEXT_TICKET]:
            return  # it never reached Redis
        name, path = worker_name(row), self.desk.generation.board.run_dir.stack(row.index)
        stack = path.read_text(errors="replace") if row.verdict and path.exists() else ""
        forgotten = False
        while not forgotten:  # a standing claim may strike until Redis sees its connection close
            settled = fates.after_death(self._held(name), row, self.app.jobs, stack)
            forgotten = self._apply(name, "dead", settled)

    def _beat(self, rows: list[Row]) -> None:
        recover_after = self.desk.briefing.config.settings.recover_after
        patience = round(recover_after * 1e6)
        self.link.drop_if_stale()
        now, heard, held, silent = self.link.run(scripts.BEAT, patience, *map(worker_name, rows))
        self._next_beat = time.monotonic() + min(1.0, recover_after / 5)
        if not self._warned:
            for warning in self.store.check(self.link):
                log.warning("%s", warning)
            self._warned = True

        for row, tickets in zip(rows, held, strict=True):
            if tickets:
                self._return_phantoms(row, set(map(int, tickets)))

        # After an outage, a jump of Redis's clock or a restart from an old snapshot, every
        # heartbeat looks old, as ours does. Give the living time.
        if not 0 <= now - min(self._last_beat, heard) < patience / 2:
            self._steady_since = now
        self._last_beat = now
        if now - self._steady_since >= patience:
            for name in silent:
                self._recover(name.decode())

    def _return_phantoms(self, row: Row, tickets: set[int]) -> None:
        """Jobs that Redis has under a worker that has not, as after a failover that lost writes."""
        next_ticket, marks = Ledger(row).snapshot()
        if strays := {ticket for ticket in tickets if ticket < next_ticket and ticket not in marks}:
            name = worker_name(row)
            # Most were simply acknowledged a moment ago, and are no longer held.
            if claims := [claim for claim in self._held(name) if claim.ticket in strays]:
                log.warning("worker %d does not have %d job(s) in its name", row.pid, len(claims))
                self._apply(name, "alive", [outcomes.given_back(claim) for claim in claims])

    def _recover(self, name: str) -> None:
        claims = self._held(name)
        if self._apply(name, "silent", fates.after_silence(claims)) and claims:
            log.warning("took back %d job(s) from %s, which has gone silent", len(claims), name)

    def _recall_overdue_batches(self, ledgers: list[tuple[Row, Ledger]]) -> float:
        """A job in a batch has turned out long: the others must not wait for it."""
        now, pause, overdue = time.monotonic_ns(), math.inf, []
        for row, ledger in ledgers:
            end, age = ledger.words[BATCH_END], (now - ledger.words[BATCH_AT]) / 1e9
            if age < BATCH_VIGIL:
                pause = BATCH_TICK
            if end and age > OVERDUE_BATCH and self._recalled.get(row.index) != (row.token, end):
                ledger.words[RECALLED] = end
                overdue.append((row, ledger, end))
        if overdue:
            time.sleep(RECALL_SETTLES)
        for row, ledger, end in overdue:
            name, (_, marks) = worker_name(row), ledger.snapshot()
            idle = {t: mark for t, mark in marks.items() if t < end and mark in (WAITING, DONE)}
            claims = [claim for claim in self._held(name) if claim.ticket in idle]
            self._apply(
                name, "alive", [fates.of_unstarted_or_done(c, idle[c.ticket]) for c in claims]
            )
            self._recalled[row.index] = row.token, end
        return pause

    def _held(self, name: str) -> list[Claim]:
        self.link.drop_if_stale()
        flat = self.link.call("HGETALL", f"{self.store.prefix}jobpool:held:{name}")
        claims = []
        for ticket, entry in zip(flat[::2], flat[1::2], strict=True):
            _, queue, raw = entry.split(b"\0", 2)
            claims.append(Claim(name, int(ticket), queue.decode(), raw))
        return claims

    def _apply(self, name: str, why: str, settled: list[Outcome]) -> bool:
        return bool(self.link.run(scripts.SETTLE, name, why, *outcomes.flatten(settled)))
