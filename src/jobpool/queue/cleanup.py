"""Removing the entries of our hashes that nothing else would ever remove."""

import math
import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, islice
from typing import NamedTuple

from jobpool.queue import scripts
from jobpool.queue.client import Client
from jobpool.queue.connection import Connection, pairs
from jobpool.queue.limits import Limits
from jobpool.queue.search import all_claims, claims_of

FORGET_SCHEDULE_AFTER = 400 * 86400
PAGE, MOST_SUSPECTS = 500, 100_000
LOOKS, BETWEEN_LOOKS = 3, 0.1
SHORT_QUEUE = 10_000  # jobs; cheap enough to search even while it moves
SOON = 12  # passes over the ids
SEARCH_VALID = 300e6  # microseconds for which a queue that looks the same is not searched again
FAR_AHEAD = 60e6
FORGET_MARK_AFTER = 3600e6

Entry = tuple[bytes, bytes]

_DUE = re.compile(rb'"at":(\d+)}}$')


class Cleanup:
    """Each method removes one kind of entry, unless it has changed since it was read."""

    def __init__(self, client: Client) -> None:
        self.client, self._keys = client, client.keys
        self._orphans = [
            OrphanSearch(client, key) for key in (client.keys.unique, client.keys.unfinished)
        ]

    def end_orphans(self) -> int:
        """Free the ids, and end the records, of jobs that are nowhere. Returns how many."""
        keys, ended = self._keys, 0
        # One request says what to look at: 0 is nothing, 1 the ids alone, and more is all.
        others = (keys.unfinished, keys.running, keys.cancelled)
        found = self.client.call("EXISTS", keys.unique, *others, *others)
        for search in self._orphans[:found]:
            left = search.find()
            while page := left[:PAGE]:
                count, looked = self.client.run(scripts.END_ORPHANS, search.key, *chain(*page))
                ended += count
                del left[:looked]
        if found > 1:
            self._forget_ended_claims()
            self._forget_marks()
        return ended

    def _forget_ended_claims(self) -> None:
        """0.1.0 recovers a worker's jobs without a word in `running` and `stopping`."""
        client, keys = self.client, self._keys
        running, stopping = self._entries(keys.running), self._entries(keys.stopping)
        if running or stopping:
            held = set(map(b"\0".join, all_claims(client)))
            self._delete(keys.running, [entry for entry in running if entry[1] not in held])
            self._delete(keys.stopping, [entry for entry in stopping if entry[0] not in held])

    def _forget_marks(self) -> None:
        """Of cancelled jobs that no worker will meet: a queue was deleted, or a caller died."""
        client, keys = self.client, self._keys
        if not client.call("EXISTS", keys.cancelled):
            return
        horizon = promoted_until(client, client.now() * 1e6) - FORGET_MARK_AFTER
        old = [mark for mark in map(Hold.of, self._entries(keys.cancelled)) if mark.due < horizon]
        queues = {mark.queue for mark in old}
        queues -= {queue.encode() for queue in Limits(client).parked_counts()}
        empty = {q for q in queues if not client.call("EXISTS", keys.queue.encode() + q)}
        stopping = {run for _, run in self._entries(keys.stopping)}
        gone = [m.entry for m in old if m.queue in empty and m.entry[0] not in stopping]
        self._delete(keys.cancelled, gone)

    def _entries(self, key: str) -> list[Entry]:
        cursor, entries = None, list[Entry]()
        while cursor != b"0" and len(entries) < MOST_SUSPECTS:
            cursor, flat = self.client.call("HSCAN", key, cursor or 0, "COUNT", PAGE)
            entries += pairs(flat)
        return entries

    def forget_schedules(self, in_use: Collection[str]) -> None:
        """Only after more than a year, since another app in this namespace may have them."""
        client, keys = self.client, self._keys
        limit = (client.now() - FORGET_SCHEDULE_AFTER) * 1e6
        unused = (each for each in client.hash(keys.cron).items() if each[0].decode() not in in_use)
        self._delete(keys.cron, [entry for entry in unused if int(entry[1]) < limit])
        for key in (keys.cron_pools, keys.cron_retired, keys.cron_definitions, keys.cron_fired):
            if entries := client.hash(key).items():
                known = client.hash(keys.cron)
                self._delete(key, [entry for entry in entries if entry[0] not in known])

    def forget_deleted_queues(self) -> None:
        client, keys = self.client, self._keys
        known = set(client.call("SMEMBERS", keys.queues))
        deleted = [
            (queue, count)
            for queue, count in client.hash(keys.claimed).items()
            if queue not in known and client.call("TYPE", keys.queue.encode() + queue) != b"list"
        ]
        self._delete(keys.claimed, deleted)

    def _delete(self, key: str, entries: Iterable[Entry]) -> int:
        flat, deleted = chain.from_iterable(entries), 0
        while page := list(islice(flat, 2 * PAGE)):
            deleted += self.client.run(scripts.HDEL_IF_EQUAL, key, *page)
        return deleted


def promoted_until(client: Client, now: float) -> float:
    """No job that was due before this time is still among the delayed ones; 0 if unknown."""
    horizon = now - 1e6
    first = client.call("ZRANGE", client.keys.delayed, 0, 0, "WITHSCORES")
    if first and float(first[1]) < horizon:
        return 0  # promotion is behind
    return 0 if client.call("EXISTS", client.keys.postponed) else horizon


class Hold(NamedTuple):
    """An entry of the hash `unique` or `unfinished`, or one of their form."""

    entry: Entry
    run: bytes
    queue: bytes
    due: int

    @classmethod
    def of(cls, entry: Entry) -> "Hold":
        run, queue, due = entry[1].split(b"\0")
        return cls(entry, run, queue, int(due))


class QueueView(NamedTuple):
    """A queue as one pass over the ids found it, and which of its ids that pass searches for."""

    fingerprint: tuple[int, ...]  # changes when a job leaves
    taken: int
    front: float  # the first job's due time; a job that was due before it should have left
    search_from: float  # jobs due since then may have been removed unnoticed
    searched_until: float  # once this pass is over
    full_search_at: float


class OrphanSearch:
    """Finds the entries of a hash whose job is nowhere: it was removed, or another system ran it.

    It passes over the ids again and again, a part in each call.
    """

    def __init__(self, client: Client, key: str) -> None:
        self.client, self.key, self._keys = client, key, client.keys
        self._cursor = 0
        self._views: dict[bytes, QueueView] = {}
        self._last_views: dict[bytes, QueueView] = {}

    def find(self) -> list[Entry]:
        """The entries of the next part whose job is gone.

        A look follows a job's own way, from delayed through its queue to a worker, so only a job
        that is put back can slip past it; hence several looks. One that starts over gets a new
        entry. Ruby's worker also says what it has taken only a moment later.
        """
        now = self.client.now() * 1e6
        if not (horizon := promoted_until(self.client, now)):
            return []
        cursor, candidates = self._candidates(now, horizon)
        missing = self._not_at_a_worker(self._not_parked(candidates))
        for look in range(LOOKS):
            if missing:
                time.sleep(BETWEEN_LOOKS if look else 0)
                missing = self._not_parked(self._not_in_their_queues(missing))
                missing = self._not_at_a_worker(missing)
        self._cursor = cursor  # only now, so that an outage skips no id
        if not cursor:
            self._last_views, self._views = self._views, {}
        return [hold.entry for hold in missing]

    def _candidates(self, now: float, horizon: float) -> tuple[int, list[Hold]]:
        cursor, candidates = self._cursor, list[Hold]()
        while len(candidates) < MOST_SUSPECTS:
            cursor, flat = self.client.call("HSCAN", self.key, cursor, "COUNT", PAGE)
            holds = [Hold.of(entry) for entry in pairs(flat)]
            # A time ahead that no delayed job has was stamped by a clock since put back.
            ahead = self._not_delayed([hold for hold in holds if hold.due > now + FAR_AHEAD])
            for hold in chain((hold for hold in holds if hold.due < horizon), ahead):
                if hold.queue not in self._views:
                    self._views[hold.queue] = self._view(hold.queue, horizon)
                view = self._views[hold.queue]
                if not view.front <= hold.due < view.search_from:
                    candidates.append(hold)
            if not (cursor := int(cursor)):
                break
        return cursor, candidates

    def _view(self, queue: bytes, horizon: float) -> QueueView:
        """A queue is searched unless it is as it was at its last search, or will soon be empty."""
        call, key = self.client.call, self._keys.queue.encode() + queue
        length = call("LLEN", key) if call("TYPE", key) == b"list" else 0
        head, tail = ((length and call("LINDEX", key, end)) or b"" for end in (0, -1))
        taken = int(call("HGET", self._keys.claimed, queue) or 0)
        due = _DUE.search(head[-40:])
        fingerprint = (length, taken, hash(head), hash(tail))
        view = QueueView(fingerprint, taken, int(due[1]) if due else math.inf, 0, horizon, horizon)

        last = self._last_views.get(queue)
        if length > SHORT_QUEUE and (not last or (taken - last.taken) * SOON > length):
            return view._replace(search_from=math.inf, searched_until=0, full_search_at=0)
        unchanged = last and last.fingerprint == fingerprint
        if last and unchanged and 0 <= horizon - last.full_search_at < SEARCH_VALID:
            return view._replace(
                search_from=last.searched_until, full_search_at=last.full_search_at
            )
        return view

    def _not_delayed(self, holds: list[Hold]) -> list[Hold]:
        found: list[int] = []
        while rest := holds[len(found) :]:
            found += self.client.run(scripts.HAS_DELAYED, *(hold.due for hold in rest))
        return [hold for hold, is_delayed in zip(holds, found, strict=True) if not is_delayed]

    def _not_in_their_queues(self, holds: list[Hold]) -> list[Hold]:
        by_queue = defaultdict[bytes, dict[bytes, Hold]](dict)
        for hold in holds:
            by_queue[hold.queue][hold.run] = hold
        for queue, missing in by_queue.items():
            skip, looked = 0, 1
            while missing and looked:
                looked, runs = self.client.run(scripts.LIST_RUNS, "queue", queue, skip)
                skip += looked
                for run in runs:
                    missing.pop(run, None)
        return [hold for missing in by_queue.values() for hold in missing.values()]

    def _not_parked(self, holds: list[Hold]) -> list[Hold]:
        lanes: list[bytes | None] = []
        while page := holds[len(lanes) : len(lanes) + PAGE]:
            lanes += self.client.call("HMGET", self._keys.parked_runs, *(hold.run for hold in page))
        return [hold for hold, lane in zip(holds, lanes, strict=True) if not lane]

    def _not_at_a_worker(self, holds: list[Hold]) -> list[Hold]:
        places = self.client.borrow(self._workers_places) if holds else []
        running, start = set(), 0
        while page := places[start : start + PAGE]:
            looked, runs = self.client.run(scripts.LIST_RUNS, "workers", *chain.from_iterable(page))
            running.update(runs)
            start += looked
        return [hold for hold in holds if hold.run not in running]

    def _workers_places(self, connection: Connection) -> list[tuple[bytes, bytes]]:
        """Each ticket of our workers, and the one record of each of Ruby's and Node's."""
        ours = connection.call("ZRANGE", self._keys.leases, 0, -1)
        others = set(connection.call("SMEMBERS", self._keys.workers)).difference(ours)
        return claims_of(connection, ours) + [(name, b"") for name in others]
