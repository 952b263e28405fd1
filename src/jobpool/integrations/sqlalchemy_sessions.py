"""SQLAlchemy: sessions and connections that the import has left open give their connection up.

They connect again when they are next used. The manager's open transaction would also hold its locks
against every migration.
"""

import sys
from typing import Any

from jobpool.integrations import sqlite
from jobpool.integrations.inherited import Repair
from jobpool.pool.log import log


def prepare_session(session: Any) -> None:
    transaction = session.get_transaction()
    if not transaction or not all(map(_can_close, _connections(transaction))):
        return
    if transaction._new or transaction._dirty or transaction._deleted:
        log.warning("a SQLAlchemy session wrote at import and did not commit; rolling that back")
        session.rollback()
    else:
        transaction.close()  # unlike the session's own methods, it leaves loaded objects usable


def prepare_connection(connection: Any) -> None:
    if not connection.closed and not connection.invalidated and _can_close(connection):
        if transaction := connection.get_transaction():
            transaction.rollback()
        connection.invalidate()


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
