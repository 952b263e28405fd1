"""Following the set of queues' names, at a cost that does not grow with it."""

import time
from collections.abc import Callable
from typing import Any

from jobpool.queue.client import Client
from jobpool.queue.keys import Keys

MANY = 128  # lists, past which a claim does not look at each
REREAD, NAMES_A_SECOND = 2.0, 100
ARRIVALS_KEPT = 60.0


def reread_after(names: int) -> float:
    """The seconds for which so many names are taken to be the same, if their number is."""
    return REREAD + max(names - MANY, 0) / NAMES_A_SECOND


def forget_old_arrivals(client: Client) -> None:
    """Whoever has missed one hears of it again from the poll, if its queue still has jobs."""
    key = client.keys.arrivals
    if client.call("EXISTS", key):
        before = round((client.now() - ARRIVALS_KEPT) * 1e6)
        while old := client.call("ZRANGEBYSCORE", key, "-inf", before, "LIMIT", 0, 1000):
            client.call("ZREM", key, *old)


class ListedQueues:
    """Counting the names is cheap. Reading them also shows that one has replaced another."""

    def __init__(self, call: Callable[..., Any], keys: Keys) -> None:
        self._call, self._key = call, keys.queues
        self.names: set[str] = set()
        self._count, self._read_due = 0, 0.0

    def refresh(self) -> bool:
        """Returns whether the names have changed."""
        if self._call("SCARD", self._key) == self._count and time.monotonic() < self._read_due:
            return False
        stored, before = self._call("SMEMBERS", self._key), self.names
        self._count, self._read_due = len(stored), time.monotonic() + reread_after(len(stored))
        self.names = {name.decode(errors="replace") for name in stored}
        return self.names != before

    def doubt(self) -> None:
        """Have the next refresh read them."""
        self._read_due = 0
