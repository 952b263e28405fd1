"""The `http` port. Its very socket passes to the next manager, so that no probe is refused."""

import contextlib
import errno
import os
import socket
import threading
import time

from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.run_dir import RunDir

Address = tuple[str, int]

PATIENCE = 2.0  # a killed pool's housekeeper needs a moment to let go of the port
LAST_ANSWERS = 2.0


def http_listener(address: Address, run_dir: RunDir) -> socket.socket:
    return _borrow(address, run_dir) or _bind(address)


def lend(listener: socket.socket, connection: socket.socket) -> None:
    socket.send_fds(connection, [b"\n"], [listener.fileno()])


def finish_answering() -> None:
    """In a housekeeper that is leaving: requests have the only threads that are not daemons."""
    deadline = time.monotonic() + LAST_ANSWERS
    while time.monotonic() < deadline and any(
        not thread.daemon and thread is not threading.current_thread()
        for thread in threading.enumerate()
    ):
        time.sleep(0.005)


def _borrow(address: Address, run_dir: RunDir) -> socket.socket | None:
    with contextlib.suppress(OSError), control.connect(run_dir.control, 10) as connection:
        connection.sendall(control.line({"command": "http", "address": address}))
        for descriptor in socket.recv_fds(connection, 1024, 1)[1]:
            os.set_inheritable(descriptor, False)
            return socket.socket(fileno=descriptor)
    return None


def _bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return socket.create_server(address, family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise Refused(f"`http` cannot be served: {error}") from None
            time.sleep(0.05)
