"""PyMySQL, mysqlclient and MySQL's connector: a bare connection connects anew in each fork."""

import contextlib
from collections.abc import Callable
from typing import Any

from jobpool.integrations.inherited import Repair


def prepare_pymysql(connection: Any) -> Repair | None:
    def reopen() -> None:
        connection._force_close()
        connection.connect()

    return _prepare(connection, reopen) if connection.open else None


def prepare_mysqlclient(connection: Any) -> Repair | None:
    def reopen() -> None:
        connection.ping(True)  # only the C library still has the password
        connection.ping(False)  # or it would reconnect in silence from now on

    return _prepare(connection, reopen) if connection.open else None


def prepare_connector(connection: Any) -> Repair | None:
    return _prepare(connection, connection.reconnect) if connection.is_connected() else None


def _prepare(connection: Any, reopen: Callable[[], object]) -> Repair:
    connection.rollback()  # or the manager would hold its locks against every migration
    [(database,)] = _query(connection, "select database()")
    defaults = dict(_query(connection, "show global variables"))
    # What the import has set, such as its time zone. The database brings its own character set.
    settings = {
        name: value
        for name, value in _query(connection, "show session variables")
        if defaults.get(name, value) != value and not name.endswith("_database")
    }

    def reconnect() -> None:
        if not getattr(connection, "open", True):  # closed by its owner, since
            return
        reopen()
        if database:
            _query(connection, "use `{}`".format(database.replace("`", "``")))
        for name, value in _query(connection, "show session variables"):
            if (wanted := settings.get(name, value)) != value:
                _query(connection, f"set {name} = %s", int(wanted) if wanted.isdigit() else wanted)

    return reconnect


def _query(connection: Any, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
    with contextlib.closing(connection.cursor()) as cursor:
        cursor.execute(statement, parameters or None)
        rows = cursor.fetchall() if cursor.description else ()
    return [tuple(row.values() if isinstance(row, dict) else row) for row in rows]
