"""The housekeeper's side of the native engine: heartbeats, and jobs that nobody is running."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from jobpool.engines.native import recovery
from jobpool.engines.native.held import HeldJobs
from jobpool.engines.native.in_flight import (
    NEXT_TICKET,
    PREFETCH_AT,
    PREFETCH_END,
    RECALLED,
    UNDER_WAY,
    InFlight,
    host_of,
    worker_name,
)
from jobpool.engines.native.scheduler import Scheduler
from jobpool.engines.native.search import enlist
from jobpool.engines.native.stats import StatsReader
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.pool.engine import Housekeeping, PeriodicTask, Stats
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.log import log
from jobpool.pool.worker_state import Ending, Row
from jobpool.queue import scripts
from jobpool.queue.app import App
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim, Outcome

PREFETCH_TICK, OVERDUE_PREFETCH, PREFETCH_WATCHED = 0.005, 0.01, 1.0
WORKERS_PER_BEAT = 16  # in one script, which lists up to a thousand tickets for each
RECALL_SETTLES = 0.002  # far longer than a write takes to reach another core


class NativeHousekeeping(Housekeeping):
    def __init__(self, app: App, context: Context) -> None:
        self.app, self.context, self.client = app, context, app.client()
        self.connection = self.client.connection()
        self._surveyor = StatsReader(self.client)
        self._held = HeldJobs(self.connection)
        self._deaths: dict[str, recovery.AfterDeath] = {}  # by worker, until it is settled
        self._died_together: set[bytes] = set()  # workers' tokens
        self._next_beat = 0.0
        self._last_beat = self._steady_since = 0  # on Redis's clock
        self._warned = False
        self._recalled: dict[int, tuple[bytes, int]] = {}  # the last batch dealt with, by row
        self._idle_since: dict[tuple[bytes, int], float] = {}  # by worker's token and ticket

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return Scheduler(self.app).periodic_tasks()

    @as_store_trouble
    def figures(self, groups: Sequence[str]) -> Stats:
        return self._surveyor.figures(groups)

    @as_store_trouble
    def heartbeat(self, rows: Sequence[Row]) -> float:
        registered = [row for row in rows if row.scratch[NEXT_TICKET]]
        pause = self._recall_overdue_batches(registered)
        if time.monotonic() >= self._next_beat:
            self._send_heartbeats(registered)
            enlist(self.connection, self._surveyor.unlisted)
        return min(pause, self._next_beat - time.monotonic())

    @as_store_trouble
    def settle(self, row: Row) -> Sequence[Ending]:
        name = worker_name(row)
        if name not in self._deaths:
            self._deaths[name] = self._examine(row)
        decide, forgotten = self._deaths[name].decide, False
        try:
            while not forgotten:  # a standing claim may strike until Redis sees its socket close
                (forgotten,) = self._held.settle("dead", self._held.tickets([name]), decide)
        except RedisUnavailable:
            if row.scratch[
                NEXT_TICKET
            ]:  # else it held no job, and at worst leaves a beat to expire
                raise
        self._died_together.discard(row.token)
        return self._deaths.pop(name).report()

    def _examine(self, row: Row) -> recovery.AfterDeath:
        board = self.context.generation.board
        dead = {each.token for each in board.rows() if each.running and not board.alive(each)}
        if len(dead) > 1:  # remembered, for the last of them to be settled sees no other
            self._died_together = dead
        path = board.run_dir.stack(row.index)
        stack = path.read_text(errors="replace") if row.stop_reason and path.exists() else ""
        in_doubt = row.token in self._died_together
        return recovery.AfterDeath(row, self.app.jobs, stack, in_doubt=in_doubt)

    def _send_heartbeats(self, rows: list[Row]) -> None:
        recover_after = self.context.manager_state.config.settings.recover_after
        patience = round(recover_after * 1e6)
        self.connection.drop_if_stale()
        names = list(map(worker_name, rows))
        replies = [
            self.connection.run(
                scripts.HEARTBEAT, patience, *names[start : start + WORKERS_PER_BEAT]
            )
            for start in range(0, len(names) or 1, WORKERS_PER_BEAT)
        ]
        (now, heard, _, _), silent = replies[0], replies[-1][3]
        held = [tickets for reply in replies for tickets in reply[2]]
        self._next_beat = time.monotonic() + min(2.0, recover_after / 5)
        if not self._warned:
            for warning in self.client.check(self.connection):
                log.warning("%s", warning)
            self._warned = True

        self._recall_phantoms(zip(rows, held, strict=True), recover_after / 2)

        # After an outage, a jump of Redis's clock or a restart from an old snapshot, every
        # heartbeat looks old, as ours does. Give the living time.
        if not 0 <= now - min(self._last_beat, heard) < patience / 2:
            self._steady_since = now
        self._last_beat = now
        if now - self._steady_since >= patience:
            self._recover([name.decode() for name in silent])

    def _recover(self, silent: list[str]) -> None:
        # One by one, since each may hold a thousand.
        held = {name: self._held.tickets([name])[name] for name in silent}
        busy = Counter(host_of(name) for name, tickets in held.items() if tickets)
        for name, tickets in held.items():
            count, in_doubt = len(tickets), busy[host_of(name)] > 1
            silence = recovery.AfterSilence(count, self.app.jobs, in_doubt=in_doubt)
            (forgotten,) = self._held.settle("silent", {name: tickets}, silence.decide)
            if forgotten and tickets:
                log.warning("took back %d job(s) from %s, which has gone silent", count, name)
                silence.report()

    def _recall_phantoms(self, held: Iterable[tuple[Row, list[bytes]]], patience: float) -> None:
        """Jobs that stay in the name of a living worker that is not running them.

        A failover has lost its acknowledgement, its connection hangs, or it has been frozen.
        """
        now, before = time.monotonic(), self._idle_since
        self._idle_since, ends = {}, []
        for row, tickets in held:
            marks = InFlight(row).marks() if tickets else {}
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
            end, age = row.scratch[PREFETCH_END], (now - row.scratch[PREFETCH_AT]) / 1e9
            if age < PREFETCH_WATCHED:
                pause = PREFETCH_TICK
            if end and age > OVERDUE_PREFETCH and self._recalled.get(row.index) != (row.token, end):
                ends.append((row, end))
        self._recall(ends)
        return pause

    def _recall(self, ends: list[tuple[Row, int]]) -> None:
        """Settle each worker's tickets below an end, but for those that it has under way."""
        if not ends:
            return
        for row, end in ends:
            row.scratch[RECALLED] = max(row.scratch[RECALLED], end)
        time.sleep(RECALL_SETTLES)
        # The marks first: a ticket that has left the ledger by now has left Redis before.
        marks = {worker_name(row): InFlight(row).marks() for row, _ in ends}
        held = self._held.tickets(marks)
        idle = {
            name: [t for t in held[name] if t < end and marks[name].get(t) not in UNDER_WAY]
            for name, (_, end) in zip(marks, ends, strict=True)
        }

        def decide(claim: Claim) -> Outcome:
            return recovery.of_unstarted_or_done(claim, marks[claim.worker].get(claim.ticket))

        self._held.settle("alive", idle, decide)
        self._recalled |= {row.index: (row.token, end) for row, end in ends}
