"""psycopg and psycopg2: pools and bare connections from the import connect anew in each fork."""

import sys
import threading
from typing import Any

from jobpool.integrations.inherited import Repair, before_first_call

# Returns the statements that repeat this session's SETs, such as its search path and role.
SETTINGS = """
    select string_agg(format('select set_config(%L, %L, false)', name, current_setting(name)), ';')
    from (
        select name from pg_settings where source = 'session' and name !~ '^transaction_'
        union all select 'role'
    ) as names
"""


def prepare_pool(pool: Any) -> Repair | None:
    """Close it here, and have it open again in whichever process first asks for a connection."""
    if pool.closed:
        return None
    pool.close()

    def renew() -> None:
        pool._lock = threading.RLock()
        _open_on_demand(pool)

    renew()
    return renew


def prepare_async_pool(pool: Any) -> Repair | None:
    """Its tasks, which add and replace connections, start again on the loop that first uses it."""

    def renew() -> None:
        for connection in pool._pool:
            connection.pgconn.finish()
        vars(pool).pop("_lock", None)
        _open_on_demand(pool)

    return None if pool.closed else renew


def _open_on_demand(pool: Any) -> None:
    pool._workers, pool._sched_runner = [], None
    pool._closed, pool._opened, pool._growing = True, False, False
    pool._nconns = pool._nconns_min = pool.min_size
    pool._pool.clear()
    pool._waiting.clear()
    before_first_call(pool, "_check_open_getconn", pool._open)


def prepare_connection(connection: Any) -> Repair | None:
    libpq = connection.pgconn
    if connection.closed:
        return None
    libpq.exec_(b"rollback")  # or the manager would hold its locks against every migration
    settings = libpq.exec_(SETTINGS.encode()).get_value(0, 0)

    def reconnect() -> None:
        if connection.closed:  # by its owner, since
            return
        libpq.reset()
        if connection.closed:
            cause = libpq.error_message.decode(errors="replace")
            raise sys.modules["psycopg"].OperationalError(cause)
        libpq.exec_(settings)
        libpq.nonblocking = 1
        connection._prepared.clear()

    return reconnect


def prepare_psycopg2(connection: Any) -> Repair | None:
    if connection.closed or connection.async_:
        return None
    extensions = sys.modules["psycopg2.extensions"]
    connection.rollback()
    with extensions.cursor(connection) as cursor:
        cursor.execute(SETTINGS)
        [settings] = cursor.fetchone()
    connection.rollback()
    dsn = extensions.make_dsn(connection.dsn, password=connection.info.password or None)
    names = "isolation_level", "readonly", "deferrable", "autocommit"
    session = {name: getattr(connection, name) for name in names}
    types = dict(connection.string_types)

    def reconnect() -> None:
        if connection.closed:
            return
        extensions.connection.__init__(connection, dsn)
        connection.string_types.update(types)
        with extensions.cursor(connection) as cursor:
            cursor.execute(settings)
        connection.commit()
        connection.set_session(**session)

    return reconnect
