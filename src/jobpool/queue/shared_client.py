"""The client that the housekeeper's threads share, so that they need one connection in all."""

import functools
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from jobpool.queue.client import Client
from jobpool.queue.connection import Connection

T = TypeVar("T")

LONGEST_WAIT = 0.05  # for another thread's request
SURPLUS_KEPT = 3.0


class SharedClient(Client):
    """A thread waits for its turn, and opens another connection only if that is slow to come."""

    tested_after = 2.5  # the housekeeper uses it more often, and can repeat any request

    def __init__(self, url: str, namespace: str) -> None:
        super().__init__(url, namespace)
        self._turn = threading.RLock()

    def borrow(self, use: Callable[..., T], *arguments: Any) -> T:
        if not self._turn.acquire(timeout=LONGEST_WAIT):
            return super().borrow(use, *arguments)
        try:
            return super().borrow(use, *arguments)
        finally:
            self._turn.release()

    def put_back(self, connection: Connection) -> None:
        if other := self._take_spare():
            if time.monotonic() > other[1] + SURPLUS_KEPT:
                other[0].close()
            else:
                self._spare.append(other)
        super().put_back(connection)


@functools.cache
def shared_client(url: str, namespace: str) -> SharedClient:
    """This process's one for that namespace."""
    return SharedClient(url, namespace)
