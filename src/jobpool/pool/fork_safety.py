"""Forks share the app's memory, and none of its connections or random numbers."""

import contextlib
import encodings.idna  # noqa: F401  (or each fork would load its own copy, to look up a host)
import os
import socket
import stat
import sys
from typing import Any

from jobpool.pool import sqlite
from jobpool.pool.log import handlers


def before_fork() -> None:
    """Django reconnects by itself, and only the process that connected may say goodbye."""
    if db := sys.modules.get("django.db"):
        with contextlib.suppress(Exception):
            for connection in db.connections.all(initialized_only=True):
                connection.close()
                if hasattr(connection, "close_pool"):
                    connection.close_pool()


def after_fork() -> None:
    _sever_sockets()
    sqlite.refuse_inherited()
    if "sqlalchemy.pool" in sys.modules:
        _disown_sqlalchemy_connections()
    if random := sys.modules.get("numpy.random"):
        random.seed()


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


def _disown_sqlalchemy_connections() -> None:
    """There is no list of pools to empty, so each turns down what this process did not open."""
    sqlalchemy, pid = sys.modules["sqlalchemy"], os.getpid()

    def mark(_connection: Any, record: Any) -> None:
        record.info["jobpool_pid"] = os.getpid()

    def turn_down_if_inherited(_connection: Any, record: Any, proxy: Any) -> None:
        if os.getpid() == pid and record.info.get("jobpool_pid") != pid:
            record.dbapi_connection = proxy.dbapi_connection = None
            raise sqlalchemy.exc.DisconnectionError("the connection belongs to another process")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", mark)
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", turn_down_if_inherited)
