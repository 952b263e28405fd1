"""systemd's notification protocol: readiness, a status line, and the watchdog.

STOPPING=1 is never sent: it would start systemd's stop timeout, which QUIT promises not to have.
Nor is RELOADING=1, for ExecReload waits for the swap and so tells systemd its outcome.
"""

import contextlib
import os
import socket
import time

from jobpool.pool.processes import printable

WATCHDOG_PERIOD = 0.5  # at the least; the manager's loop comes round once a second or sooner


class Notifier:
    """Sends to systemd's socket, if there is one."""

    def __init__(self) -> None:
        # Taken out of the environment, or a program that a job runs could speak for the pool.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self.has_listener = bool(self._address)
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
        if status != self._status or time.monotonic() > self._fed_at + WATCHDOG_PERIOD:
            self._status, self._fed_at = status, time.monotonic()
            self.send("WATCHDOG=1", f"STATUS={printable(status)[:1000]}")
