"""Queues that a bare RPUSH has made. No set lists them, so no glob would find them."""

import re
import time
from collections.abc import Collection

from jobpool.queue.connection import Connection


class Search:
    def __init__(self) -> None:
        self._cursor = b"0"

    def go_on(self, connection: Connection, seconds: float) -> set[bytes]:
        """At least one step through the keys, and at most to their end. Returns queues' names."""
        start = f"{connection.prefix}queue:".encode()
        pattern, found = re.sub(rb"[][*?\\]", rb"\\\g<0>", start) + b"*", set[bytes]()
        deadline = time.monotonic() + seconds
        while True:
            connection.send(("SCAN", self._cursor, "MATCH", pattern, "COUNT", 500))
            if isinstance(reply := connection.read(refusable=True), Exception):
                return found  # an ACL may withhold SCAN
            self._cursor, keys = reply
            found.update(key.removeprefix(start) for key in keys)
            if self._cursor == b"0" or time.monotonic() > deadline:
                return found


def enlist(connection: Connection, queues: Collection[bytes]) -> None:
    """Do what their producers left out."""
    if queues:
        connection.send(("SADD", f"{connection.prefix}queues", *queues))
        connection.read(refusable=True)  # by a full Redis
