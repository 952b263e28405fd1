"""Removing the entries of our hashes that nothing else would ever remove."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from jobpool.queue import scripts
from jobpool.queue.store import Store

PAGE, MOST_SUSPECTS = 500, 20_000
SECOND_LOOK = 0.2
FORGET_SCHEDULE_AFTER = 400 * 86400

Entry = tuple[bytes, bytes]

_DUE = re.compile(rb'"at":(\d+)}}$')


class Hold(NamedTuple):
    """An entry of the `unique` hash."""

    entry: Entry
    run: bytes
    queue: bytes
    due: int

    @classmethod
    def of(cls, entry: Entry) -> "Hold":
        run, queue, due = entry[1].split(b"\0")
        return cls(entry, run, queue, int(due))


class Sweep:
    def __init__(self, store: Store) -> None:
        self.store, self._own = store, f"{store.prefix}jobpool:"
        self._cursor = 0  # in the unique ids, kept from round to round

    def free_orphaned_ids(self) -> int:
        """Free ids whose job is nowhere: its queue was deleted, or another system's worker ran it.

        The steps follow a job's own way, from delayed through its queue to a worker, so it cannot
        slip from a place not yet searched to one searched already. One that starts over gets a
        new entry, which is not struck.
        """
        by_queue = defaultdict[bytes, dict[bytes, Entry]](dict)
        for hold in self._suspects():
            by_queue[hold.queue][hold.run] = hold.entry
        orphans = [self._unseen(queue, runs) for queue, runs in by_queue.items()]
        if not any(orphans):
            return 0
        time.sleep(SECOND_LOOK)  # Ruby's worker says what it has taken only a moment later
        orphans = [self._unseen(queue, runs) for queue, runs in zip(by_queue, orphans, strict=True)]
        return self._strike("unique", (entry for runs in orphans for entry in runs.values()))

    def forget_schedules(self, in_use: Collection[str]) -> None:
        """Only after more than a year, since another app in this namespace may have them."""
        limit = (self.store.now() - FORGET_SCHEDULE_AFTER) * 1e6
        unused = (entry for entry in self._entries("cron") if entry[0].decode() not in in_use)
        self._strike("cron", [entry for entry in unused if int(entry[1]) < limit])

    def forget_deleted_queues(self) -> None:
        store = self.store
        known = set(store.call("SMEMBERS", f"{store.prefix}queues"))
        unknown = (entry for entry in self._entries("taken") if entry[0] not in known)
        self._strike("taken", [entry for entry in unknown if self._head(entry[0]) is None])

    def _suspects(self) -> list[Hold]:
        """Most ids are cleared at a glance: their job is due later than the first in its queue."""
        store, horizon = self.store, self._promoted_until()
        fronts: dict[bytes, float] = {}
        suspects: list[Hold] = []
        while len(suspects) < MOST_SUSPECTS:
            cursor, flat = store.call("HSCAN", f"{self._own}unique", self._cursor, "COUNT", PAGE)
            for hold in map(Hold.of, _pairs(flat)):
                if hold.queue not in fronts:
                    due = _DUE.search((self._head(hold.queue) or b"")[-40:])
                    fronts[hold.queue] = int(due[1]) if due else math.inf
                if hold.due < horizon and hold.due < fronts[hold.queue]:
                    suspects.append(hold)
            self._cursor = int(cursor)
            if not self._cursor:
                break
        running = set(store.run(scripts.SIGHT, "", 0, 0)[1]) if suspects else ()
        return [hold for hold in suspects if hold.run not in running]

    def _promoted_until(self) -> float:
        """No job that was due before this time is still among the delayed ones."""
        now = (self.store.now() - 1) * 1e6
        first = self.store.call("ZRANGE", f"{self._own}delayed", 0, 0, "WITHSCORES")
        if first and float(first[1]) < now:
            return 0  # promotion is behind
        return 0 if self.store.call("EXISTS", f"{self._own}postponed") else now

    def _unseen(self, queue: bytes, runs: dict[bytes, Entry]) -> dict[bytes, Entry]:
        complete = skip = 0
        while runs and not complete:
            complete, seen = self.store.run(scripts.SIGHT, queue, skip, PAGE)
            skip += PAGE
            for run in seen:
                runs.pop(run, None)
        return runs

    def _head(self, queue: bytes) -> bytes | None:
        key = f"{self.store.prefix}queue:".encode() + queue
        is_list = self.store.call("TYPE", key) == b"list"
        return self.store.call("LINDEX", key, 0) if is_list else None

    def _entries(self, name: str) -> Iterator[Entry]:
        return _pairs(self.store.call("HGETALL", self._own + name))

    def _strike(self, name: str, entries: Iterable[Entry]) -> int:
        flat, struck = chain.from_iterable(entries), 0
        while page := list(islice(flat, 2 * PAGE)):
            struck += self.store.run(scripts.STRIKE, name, *page)
        return struck


def _pairs(flat: list[bytes]) -> Iterator[Entry]:
    return zip(flat[::2], flat[1::2], strict=True)
