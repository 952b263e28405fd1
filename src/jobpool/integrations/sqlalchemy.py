"""SQLAlchemy: a fork opens connections of its own, and leaves the manager's untouched.

Sessions and connections that the import has left open connect again when they are next used. Their
transactions end, or the manager would hold their locks against every migration.
"""

import os
import sys
from typing import Any

from jobpool.integrations import sqlite
from jobpool.integrations.inherited import Repair
from jobpool.pool.log import log


def disown_connections() -> None:
    """There is no list of pools to empty, so each turns down what this process did not open."""
    if "sqlalchemy.pool" not in sys.modules:
        return
    sqlalchemy, pid = sys.modules["sqlalchemy"], os.getpid()

    def mark(_connection: Any, record: Any) -> None:
        record.info["jobpool_pid"] = os.getpid()

    def turn_down_if_inherited(_connection: Any, record: Any, proxy: Any) -> None:
        if record.info.get("jobpool_in_memory"):  # the fork has a copy of the whole database
            return
        if os.getpid() == pid and record.info.get("jobpool_pid") != pid:
            record.dbapi_connection = proxy.dbapi_connection = None
            raise sqlalchemy.exc.DisconnectionError("the connection belongs to another process")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", mark)
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", turn_down_if_inherited)


def prepare_session(session: Any) -> None:
    transaction = session.get_transaction()
    if not transaction or not all(map(_can_close, _connections(transaction))):
        return
    if transaction._new or transaction._dirty or transaction._deleted:
        log.warning("a SQLAlchemy session wrote at import and did not commit; rolling that back")
        session.rollback()
    else:
        transaction.close()  # unlike the session's own methods, it leaves loaded objects usable


def prepare_connection(connection: Any) -> Repair | None:
    def disconnect() -> None:
        if not connection.closed and not connection.invalidated and _can_close(connection):
            connection.invalidate()
            connection.rollback()

    disconnect()
    return None if connection.closed else disconnect  # again, in case a hook has used it since


def prepare_pooled(record: Any) -> None:
    if sqlite.is_in_memory(record.dbapi_connection):
        record.info["jobpool_in_memory"] = True  # so each fork goes on with its copy
    elif not record.fairy_ref and not hasattr(record.dbapi_connection, "run_async"):
        record.close()


def prepare_later_sessions(_maker: Any) -> Repair:
    """For those that an `after_fork` hook has used in a worker which forks for each job."""
    return _invalidate_sessions


def _invalidate_sessions() -> None:
    for session in list(sys.modules["sqlalchemy.orm.session"]._sessions.values()):
        transaction = session.get_transaction()
        if transaction and all(map(_can_close, _connections(transaction))):
            transaction.close(invalidate=True)


def _connections(transaction: Any) -> list[Any]:
    return [connection for connection, *_ in transaction._connections.values()]


def _can_close(connection: Any) -> bool:
    """An async one needs its event loop for that, and a database in memory would be gone."""
    if connection.closed or connection.invalidated:
        return True
    in_memory = sqlite.is_in_memory(connection.connection.dbapi_connection)
    return not connection.dialect.is_async and not in_memory
