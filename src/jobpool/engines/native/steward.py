"""The housekeeper's side of the native engine: heartbeats, and jobs that nobody is running."""

import math
import time
from collections.abc import Iterable, Sequence

from jobpool.engines.native import fates
from jobpool.engines.native.figures import Surveyor
from jobpool.engines.native.ledger import (
    BATCH_AT,
    BATCH_END,
    NEXT_TICKET,
    RECALLED,
    UNDER_WAY,
    Ledger,
    worker_name,
)
from jobpool.engines.native.search import enlist
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.engines.native.upkeep import Upkeep
from jobpool.pool.engine import Chore, Figures, Steward
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.log import log
from jobpool.pool.row import Row
from jobpool.queue import outcome as outcomes
from jobpool.queue import scripts
from jobpool.queue.app import App
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim, Outcome

BATCH_TICK, OVERDUE_BATCH, BATCH_VIGIL = 0.005, 0.01, 1.0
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
        self._idle_since: dict[tuple[bytes, int], float] = {}  # by worker's token and ticket

    def chores(self) -> Sequence[Chore]:
        return Upkeep(self.app).chores()

    @as_store_trouble
    def figures(self, groups: Sequence[str]) -> Figures:
        return self._surveyor.figures(groups)

    @as_store_trouble
    def tend(self, rows: Sequence[Row]) -> float:
        registered = [row for row in rows if row.memo[NEXT_TICKET]]
        pause = self._recall_overdue_batches(registered)
        if time.monotonic() >= self._next_beat:
            self._beat(registered)
            enlist(self.link, self._surveyor.unlisted)
        return min(pause, self._next_beat - time.monotonic())

    @as_store_trouble
    def settle(self, row: Row) -> None:
        try:
            self._forget(row)
        except RedisUnavailable:
            if row.memo[NEXT_TICKET]:  # else it held no job, and at worst leaves a beat to expire
                raise

    def _forget(self, row: Row) -> None:
        name, path = worker_name(row), self.desk.generation.board.run_dir.stack(row.index)
        stack = path.read_text(errors="replace") if row.verdict and path.exists() else ""
        forgotten = False
        while not forgotten:  # a standing claim may strike until Redis sees its connection close
            settled, news = fates.after_death(self._held(name)[0], row, self.app.jobs, stack)
            (forgotten,) = self._apply("dead", {name: settled})
            for line in news:
                log.warning("%s", line)

    def _beat(self, rows: list[Row]) -> None:
        recover_after = self.desk.briefing.config.settings.recover_after
        patience = round(recover_after * 1e6)
        self.link.drop_if_stale()
        now, heard, held, silent = self.link.run(scripts.BEAT, patience, *map(worker_name, rows))
        self._next_beat = time.monotonic() + min(2.0, recover_after / 5)
        if not self._warned:
            for warning in self.store.check(self.link):
                log.warning("%s", warning)
            self._warned = True

        self._recall_phantoms(zip(rows, held, strict=True), recover_after / 2)

        # After an outage, a jump of Redis's clock or a restart from an old snapshot, every
        # heartbeat looks old, as ours does. Give the living time.
        if not 0 <= now - min(self._last_beat, heard) < patience / 2:
            self._steady_since = now
        self._last_beat = now
        if now - self._steady_since >= patience:
            for name in silent:
                self._recover(name.decode())

    def _recover(self, name: str) -> None:
        (claims,) = self._held(name)
        (forgotten,) = self._apply("silent", {name: fates.after_silence(claims)})
        if forgotten and claims:
            log.warning("took back %d job(s) from %s, which has gone silent", len(claims), name)

    def _recall_phantoms(self, held: Iterable[tuple[Row, list[bytes]]], patience: float) -> None:
        """Jobs that stay in the name of a living worker that is not running them.

        A failover has lost its acknowledgement, its connection hangs, or it has been frozen.
        """
        now, before = time.monotonic(), self._idle_since
        self._idle_since, ends = {}, []
        for row, tickets in held:
            marks = Ledger(row).marks() if tickets else {}
            overdue = []
            for ticket in map(int, tickets):
                if marks.get(ticket) not in UNDER_WAY:
                    key = row.token, ticket
                    self._idle_since[key] = since = before.get(key, now)
                    if now - since > patience:
                        overdue.append(ticket)
            if overdue:
                log.warning("worker %d is not running %d job(s) in its name", row.pid, len(overdue))
                ends.append((row, max(overdue) + 1))
        self._recall(ends)

    def _recall_overdue_batches(self, rows: list[Row]) -> float:
        """A job in a batch has turned out long: the others must not wait for it."""
        now, pause, ends = time.monotonic_ns(), math.inf, []
        for row in rows:
            end, age = row.memo[BATCH_END], (now - row.memo[BATCH_AT]) / 1e9
            if age < BATCH_VIGIL:
                pause = BATCH_TICK
            if end and age > OVERDUE_BATCH and self._recalled.get(row.index) != (row.token, end):
                ends.append((row, end))
        self._recall(ends)
        return pause

    def _recall(self, ends: list[tuple[Row, int]]) -> None:
        """Settle each worker's tickets below an end, but for those that it has under way."""
        if not ends:
            return
        for row, end in ends:
            row.memo[RECALLED] = max(row.memo[RECALLED], end)
        time.sleep(RECALL_SETTLES)
        # The marks first: a ticket that has left the ledger by now has left Redis before.
        seen = {worker_name(row): (Ledger(row).marks(), end) for row, end in ends}
        settled = {
            name: [
                fates.of_unstarted_or_done(claim, marks.get(claim.ticket))
                for claim in claims
                if claim.ticket < end and marks.get(claim.ticket) not in UNDER_WAY
            ]
            for (name, (marks, end)), claims in zip(seen.items(), self._held(*seen), strict=True)
        }
        self._apply("alive", settled)
        self._recalled |= {row.index: (row.token, end) for row, end in ends}

    def _held(self, *names: str) -> list[list[Claim]]:
        """Of all in one round trip, for many batches may turn out long at the same moment."""
        self.link.drop_if_stale()
        looks = [("HGETALL", f"{self.store.prefix}jobpool:held:{name}") for name in names]
        return list(map(_claims, names, self.link.call_each(looks)))

    def _apply(self, why: str, settled: dict[str, list[Outcome]]) -> list[bool]:
        """Returns whether each worker is now forgotten."""
        calls = [(name, why, *outcomes.flatten(each)) for name, each in settled.items()]
        return list(map(bool, self.link.run_each(scripts.SETTLE, calls)))


def _claims(worker: str, held: list[bytes]) -> list[Claim]:
    claims = []
    for ticket, entry in zip(held[::2], held[1::2], strict=True):
        _, queue, raw = entry.split(b"\0", 2)
        claims.append(Claim(worker, int(ticket), queue.decode(), raw))
    return claims
