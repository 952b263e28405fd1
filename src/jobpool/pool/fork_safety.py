"""Forks share the app's memory, and none of its connections or random numbers."""

import contextlib
import encodings.idna  # noqa: F401  (or each fork would load its own copy, to look up a host)
import os
import socket
import stat
from collections.abc import Callable

from jobpool.pool.log import handlers

# What integrations add, for libraries that need more.
BEFORE_FORK: list[Callable[[], None]] = []
AFTER_FORK: list[Callable[[], None]] = []


def before_fork() -> None:
    for prepare in BEFORE_FORK:
        prepare()


def after_fork() -> None:
    _sever_sockets()
    for reset in AFTER_FORK:
        reset()


def _sever_sockets() -> None:
    """Put a hung-up socket in the place of each inherited connection.

    Closing would free the number for the next file opened, which its old owner would then write to.
    """
    spared = {0, 1, 2, *_logging_descriptors()}
    inherited = [
        descriptor
        for descriptor in map(int, os.listdir("/dev/fd"))
        if descriptor not in spared and _is_connected_stream(descriptor)
    ]
    for descriptor in inherited:
        dead, peer = socket.socketpair()
        with dead, peer:
            os.dup2(dead.fileno(), descriptor, inheritable=False)


def _is_connected_stream(descriptor: int) -> bool:
    try:
        if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
            return False
        blocking = os.get_blocking(descriptor)
        with socket.socket(fileno=os.dup(descriptor)) as copy:
            os.set_blocking(descriptor, blocking)  # which a default timeout has just changed
            copy.getpeername()
            return copy.type == socket.SOCK_STREAM
    except OSError:
        return False


def _logging_descriptors() -> set[int]:
    descriptors = set()
    for handler in handlers():
        for name in ("sock", "socket", "stream"):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream = getattr(handler, name)
                if not hasattr(stream, "cipher"):  # TLS breaks as soon as two processes write
                    descriptors.add(stream.fileno())
    return descriptors
