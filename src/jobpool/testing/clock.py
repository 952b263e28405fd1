"""A client on whose namespace time can be skipped, so that no test waits for a delayed job."""

import contextlib
import functools
import os
from pathlib import Path

from jobpool.queue.client import Client
from jobpool.queue.connection import Argument, Command, Connection
from jobpool.queue.scripts import Script

CLOCK = Path(__file__).with_name("clock.lua").read_bytes()


class SkippingClient(Client):
    """Has a new namespace, and runs the queue's own scripts there behind clock.lua."""

    def __init__(self, url: str) -> None:
        super().__init__(url, f"test-{os.urandom(8).hex()}")
        self._skipped = f"{self.keys.prefix}test:skipped"
        self._delays = f"{self.keys.prefix}test:delays"

    def connection(self) -> Connection:
        return _Connection(super().connection()._connection, self.url, self.keys)

    def now(self) -> float:
        return super().now() + int(self.call("GET", self._skipped) or 0) / 1e6

    def skip(self, microseconds: int) -> None:
        self.call("INCRBY", self._skipped, microseconds)

    def delays(self) -> dict[bytes, int]:
        """The microseconds by which each entry of the delayed set was delayed."""
        return {entry: int(delay) for entry, delay in self.hash(self._delays).items()}

    def discard(self) -> None:
        """Delete the namespace, and hang up."""
        if keys := self.call("KEYS", f"{self.keys.prefix}*"):
            self.call("DEL", *keys)
        self._close_spare_connections()


class _Connection(Connection):
    """Runs each script behind clock.lua."""

    def invocation(self, script: Script, *arguments: Argument) -> Command:
        return super().invocation(_behind_clock(script, self.address), *arguments)


@functools.cache
def _behind_clock(script: Script, url: str) -> Script:
    """Loaded here, as a connection would answer NOSCRIPT with the script as it was."""
    source = CLOCK + script.source
    with contextlib.closing(Client(url, "").connection()) as connection:
        return Script(source, connection.call("SCRIPT", "LOAD", source).decode())
