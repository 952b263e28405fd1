"""Looking at limits and the jobs that they hold back. parking.lua explains lanes and allowances."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

import msgspec

from jobpool.queue import scripts
from jobpool.queue.keys import queue_of

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.connection import Connection
    from jobpool.store import QueueStats

PAGE = 250  # lanes in one request
LIMITS_NAMED = 3  # for a queue, in `status`

_OBSTACLES = {
    b"running": "a running job of {} to end",
    b"rate": "the rate of {}",
    b"clock": "the rate of {}",
    b"rest": "the end of a hold on {}",
    b"": "a worker, in its turn under {}",
}


class Definition(msgspec.Struct):
    """A limit as a pool has published it."""

    rate: str | None
    count: int
    period: int
    running: int
    per: str | None
    jobs: list[str]
    seen: float  # when a pool last had it


@dataclass(frozen=True)
class KeyStatus:
    """One key of a limit."""

    key: str  # as in `tenant=acme`; empty if the limit has no `per`
    waiting: int
    running: int
    waits_for: str | None  # completes "its next job waits for ..."


@dataclass(frozen=True)
class LimitStatus:
    """A limit that a pool has, or that has jobs."""

    name: str
    defined: bool  # whether a pool has published it, and with that the next four
    rate: str | None
    running_limit: int | None
    per: str | None
    jobs: list[str]
    waiting: int
    running: int
    keys: list[KeyStatus]  # the busiest


class ParkedJob(NamedTuple):
    """A job in its lane."""

    queue: str
    limit: str
    key: str
    waits_for: str
    raw: bytes


class Backlog(NamedTuple):
    """The lanes of one limit for one queue."""

    name: bytes  # as in the names of its keys
    limit: str
    queue: str
    jobs: int


class Limits:
    """Reads the limits of one namespace, in bounded steps. It needs no pool."""

    def __init__(self, client: Client) -> None:
        self.client, self._keys = client, client.keys

    def all(self, busiest: int = 5) -> list[LimitStatus]:
        """By name, each with so many of its keys."""
        backlogs, running = defaultdict[str, list[Backlog]](list), self._running()
        for backlog in self.backlogs():
            backlogs[backlog.limit].append(backlog)
        definitions = {unquote(name): each for name, each in self.definitions().items()}
        found = []
        for name in sorted({*definitions, *backlogs, *running}):
            defined = definitions.get(name) or Definition(None, 0, 0, 0, None, [], 0)
            found.append(
                LimitStatus(
                    name,
                    name in definitions,
                    *(defined.rate, defined.running or None, defined.per, defined.jobs),
                    waiting=sum(backlog.jobs for backlog in backlogs[name]),
                    running=running[name].total(),
                    keys=self._busiest(backlogs[name], running[name], min(busiest, PAGE)),
                )
            )
        return found

    def definitions(self) -> dict[bytes, Definition]:
        published = self.client.hash(self._keys.limits).items()
        return {name: msgspec.json.decode(json, type=Definition) for name, json in published}

    def backlogs(self) -> list[Backlog]:
        found = []
        for name, jobs in sorted(self.client.hash(self._keys.parked_counts).items()):
            limit, _, queue = name.decode(errors="replace").partition(":")
            found.append(Backlog(name, unquote(limit), queue, int(jobs)))
        return found

    def parked_counts(self) -> dict[str, int]:
        """By queue."""
        counts = Counter[str]()
        for backlog in self.backlogs():
            counts[queue_of(backlog.queue)] += backlog.jobs
        return counts

    def parked(self, queue: str | None = None, limit: str | None = None) -> Iterator[ParkedJob]:
        """Key by key, each in order."""
        for backlog in self.backlogs():
            if queue in (None, queue_of(backlog.queue)) and limit in (None, backlog.limit):
                for allowances in self.allowances(backlog):
                    yield from self._jobs(backlog.queue, allowances)

    def lanes_of(self, queue: str | None = None) -> Iterator[list[bytes]]:
        """The names of the lanes of this queue or of all, a page at a time."""
        for backlog in self.backlogs():
            if queue in (None, backlog.queue):
                for allowances in self.allowances(backlog):
                    yield [b"%s:%s" % (each, backlog.queue.encode()) for each in allowances]

    def lanes_in_turn(self, queue: str) -> list[bytes]:
        """The names of those that may start a job, the last first.

        Emptied in this order, each leaves the queue's turns without a search.
        """
        found: list[bytes] = []
        key = self._keys.turns + queue
        for start in range(0, self.client.call("LLEN", key), 4 * PAGE):
            found += self.client.call("LRANGE", key, start, start + 4 * PAGE - 1)
        return [b"%s:%s" % (each.lstrip(b"*"), queue.encode()) for each in reversed(found)]

    def allowances(self, backlog: Backlog) -> Iterator[list[bytes]]:
        """Those that have a lane in it, a page at a time."""
        key, cursor = self._keys.lanes.encode() + backlog.name, None
        while cursor != b"0":
            cursor, flat = self.client.call("ZSCAN", key, cursor or 0, "COUNT", PAGE)
            if flat:
                yield flat[::2]

    def waits_for(self, run: str) -> str | None:
        """What a job with a record waits for, if it is parked."""
        found = self.client.run(scripts.READ_LIMITS, "run", run)
        return in_words(*found) if found else None

    def add_to(self, queues: Sequence[QueueStats]) -> None:
        """Count parked jobs as waiting if they could start now, and else as limited."""
        backlogs = defaultdict[str, list[Backlog]](list)
        for backlog in self.backlogs():
            backlogs[queue_of(backlog.queue)].append(backlog)
        for queue in queues:
            own = sorted(backlogs[queue.name], key=lambda backlog: -backlog.jobs)
            queue.limited = sum(backlog.jobs for backlog in own)
            queue.limits = list(dict.fromkeys(backlog.limit for backlog in own))[:LIMITS_NAMED]
            for name in {backlog.queue for backlog in own}:
                ready, oldest = self.client.run(scripts.READ_LIMITS, "ready", name)
                queue.waiting, queue.limited = queue.waiting + ready, max(queue.limited - ready, 0)
                if oldest > 0:
                    queue.oldest = max(queue.oldest or 0, oldest / 1e6)

    def _jobs(self, queue: str, allowances: list[bytes]) -> Iterator[ParkedJob]:
        start = 0
        while allowances:
            pages = self.client.run(scripts.READ_LIMITS, "jobs", queue, start, *allowances)
            for obstacle, has_more, first, jobs in pages:
                limit, key = _split(allowances[0])
                why = in_words(allowances[0], obstacle)
                yield from (ParkedJob(queue_of(queue), limit, key, why, job) for job in jobs)
                start = first + len(jobs) if has_more else 0
                allowances = allowances if has_more else allowances[1:]

    def _running(self) -> defaultdict[str, Counter[bytes]]:
        """By limit and allowance."""

        def slots(connection: Connection) -> list[list[bytes]]:
            workers, start = connection.call("ZRANGE", self._keys.leases, 0, -1), self._keys.slots
            return connection.call_each([("HGETALL", start.encode() + name) for name in workers])

        running = defaultdict[str, Counter[bytes]](Counter)
        for flat in self.client.borrow(slots):
            for allowance, _ in map(bytes.split, flat[1::2]):
                running[_split(allowance)[0]][allowance] += 1
        return running

    def _busiest(
        self, backlogs: list[Backlog], running: Counter[bytes], most: int
    ) -> list[KeyStatus]:
        call, waiting = self.client.call, Counter[bytes]()
        keys = [self._keys.lanes.encode() + backlog.name for backlog in backlogs if most > 0]
        longest = {each for key in keys for each in call("ZRANGE", key, 0, most - 1, "REV")}
        candidates = sorted(longest.union(dict(running.most_common(most))))
        for key in keys:
            for allowance in candidates:
                waiting[allowance] += int(call("ZSCORE", key, allowance) or 0)
        chosen = sorted(candidates, key=lambda each: -waiting[each] - running[each])[:most]
        obstacles = self.client.run(scripts.READ_LIMITS, "obstacles", *chosen) if chosen else []
        return [
            KeyStatus(
                _split(allowance)[1],
                waiting[allowance],
                running[allowance],
                in_words(allowance, obstacle) if waiting[allowance] else None,
            )
            for allowance, obstacle in zip(chosen, obstacles, strict=True)
        ]


def _split(allowance: bytes) -> tuple[str, str]:
    """Into its limit's name and its key."""
    limit, _, key = allowance.partition(b"/")
    return unquote(limit), unquote(key)


def in_words(allowance: bytes, obstacle: bytes) -> str:
    limit, key = _split(allowance)
    return _OBSTACLES[obstacle].format(f"limit {limit} for {key}" if key else f"limit {limit}")
