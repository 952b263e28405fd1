"""sqlite3: keeping forks off the app's bare connections, where that could corrupt a database.

A fork believes that it has a connection's file locks, and has none. A connection that holds no lock
between statements is as good as the fork's own.
"""

import contextlib
import gc
import os
import sys
from typing import Any, NoReturn

import psutil

from jobpool.pool.log import log

_locking: list[Any] = []


def note_connections() -> None:
    """Call it before `gc.freeze`, which hides them."""
    sqlite3, sqlalchemy = sys.modules.get("sqlite3"), sys.modules.get("sqlalchemy.pool.base")
    if not sqlite3 or not (connections := _instances(sqlite3.Connection)):
        return
    records = _instances(sqlalchemy._ConnectionRecord) if sqlalchemy else []
    pooled = [record.dbapi_connection for record in records]  # which a fork replaces
    # Asking takes the lock of a WAL database, so only where one has been taken already.
    uses_wal = any(file.path.endswith("-shm") for file in psutil.Process().open_files())
    for connection in connections:
        with contextlib.suppress(sqlite3.Error):
            if connection not in pooled and (uses_wal or connection.in_transaction):
                [(reply,)] = sqlite3.Cursor(connection).execute("pragma journal_mode")
                journal = os.fsdecode(reply)
                if journal == "wal" or (connection.in_transaction and journal != "memory"):
                    _locking.append(connection)


def is_in_memory(connection: object) -> bool:
    """Whether this is a connection of sqlite3's to a database that has no file."""
    sqlite3 = sys.modules.get("sqlite3")
    if not sqlite3 or not isinstance(connection, sqlite3.Connection):
        return False
    try:
        [(_, _, file), *_] = sqlite3.Cursor(connection).execute("pragma database_list")
    except sqlite3.Error:  # it is closed, or another thread's
        return False
    return not file


def refuse_inherited() -> None:
    for connection in _locking:
        with contextlib.suppress(sys.modules["sqlite3"].Error):  # it has been closed since
            connection.set_authorizer(_refuse)  # even to close it could harm the file


def _refuse(*_: object) -> NoReturn:
    log.error("a sqlite3 connection from the import is the manager's; open one in after_fork")
    raise PermissionError  # which sqlite3 turns into "not authorized"


def _instances(kind: type) -> list[Any]:
    referrers = gc.get_referrers(kind, *kind.__subclasses__())
    return [each for each in referrers if issubclass(type(each), kind)]
