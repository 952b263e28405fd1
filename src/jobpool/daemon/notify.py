"""systemd's notification protocol: readiness, a status line, and the watchdog."""

import contextlib
import os
import socket
import time

from jobpool.pool.processes import printable


class Notifier:
    def __init__(self) -> None:
        # Taken out of the environment, or a program that a job runs could speak for the pool.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._status = ""
        self._fed_at = 0.0

    def send(self, *lines: str) -> None:
        if self._address:
            address = "\0" + self._address[1:] if self._address[0] == "@" else self._address
            with (
                contextlib.suppress(OSError),
                socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as s,
            ):
                s.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, address)

    def report(self, status: str) -> None:
        if status != self._status or time.monotonic() > self._fed_at + 0.5:
            self._status, self._fed_at = status, time.monotonic()
            self.send("WATCHDOG=1", f"STATUS={printable(status)[:1000]}")
