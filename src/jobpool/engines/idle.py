"""An idle worker's wait for a job: a blocking peek at each queue, which takes nothing.

It may therefore be broken off at any moment. Each peek has a connection of its own, and ends
after a while, so that a connection that has gone silent shows.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from jobpool.pool.processes import readable
from jobpool.queue.connection import Command, Connection
from jobpool.queue.errors import RedisUnavailable

MOST_PEEKS = 16  # further queues are polled
PEEK, LONG_PEEK, POLL = 2.0, 5.0, 0.03
SILENT_AFTER = 7.0  # from a peek's start


@dataclass
class Peek:
    """The peek at one list, and once it has ended, Redis's replies."""

    connection: Connection
    since: float = 0  # while it is under way
    rests_until: float = 0
    tag: int = 0  # the caller's, if a command follows the peek
    item: Any = None  # the list's first, if it had one
    follow_up: Any = None  # the reply to that command


class Peeks:
    """Peeks that stay under way from one wait to the next."""

    def __init__(self, connect: Callable[[], Connection], seconds: float = PEEK) -> None:
        self._connect, self._seconds = connect, seconds
        self._peeks: dict[str, Peek] = {}

    def __len__(self) -> int:
        return len(self._peeks)

    def watch(self, keys: Sequence[str]) -> None:
        """Choose the lists."""
        for key in self._peeks.keys() - keys:
            self._peeks.pop(key).connection.close()
        for key in keys - self._peeks.keys():
            self._peeks[key] = Peek(self._connect())

    def start(self, tag: int = 0, then: Callable[[], Command] | None = None) -> None:
        """Peek where none is under way. Redis runs `then` the moment that such a peek ends."""
        now = time.monotonic()
        for key, peek in self._peeks.items():
            if not peek.since and now >= peek.rests_until:
                connection = peek.connection
                wait = connection.peek(key, min(self._seconds, connection.timeout), polled=True)
                connection.send(wait, *([then()] if then else []))
                peek.since, peek.tag = now, tag

    def under_way(self) -> dict[int, Peek]:
        """By descriptor, for the caller to wait on. Raises if one has been silent for too long."""
        peeks = [peek for peek in self._peeks.values() if peek.since]
        for peek in peeks:
            overdue = time.monotonic() > peek.since + SILENT_AFTER
            if overdue and not readable([peek.connection.fileno()], 0):
                raise RedisUnavailable(f"Redis at {peek.connection.address} does not answer")
        return {peek.connection.fileno(): peek for peek in peeks}

    def until_overdue(self) -> float:
        """The seconds until `under_way` may raise."""
        now = time.monotonic()
        first = min((peek.since for peek in self._peeks.values() if peek.since), default=now)
        return max(first + SILENT_AFTER - now, POLL)

    def finish(self, peek: Peek) -> Peek:
        """Read the replies, once its descriptor is readable."""
        peek.since, peek.item = 0, peek.connection.read(refusable=True)
        if peek.tag:
            peek.follow_up = peek.connection.read(refusable=True)
        if isinstance(peek.item, Exception):  # from a full Redis, or one that is master no more
            peek.item, peek.rests_until = None, time.monotonic() + PEEK  # the caller polls
            peek.connection.close()
        return peek
