"""DuckDB: its threads end before a fork, which would crash as it closed a database without them."""

import contextlib
import sys
from functools import partial
from typing import Any

from jobpool.integrations.inherited import Repair
from jobpool.pool.log import log

WITHOUT_THREADS = {"threads": "1", "async_threads": "0"}  # the second is new in DuckDB 2
WRITABLE_FILES = """
    select database_name, path from duckdb_databases()
    where type = 'duckdb' and not readonly and path is not null
"""

_default: list[Any] = []
_ends: list[Repair] = []


def reveal_default_connection() -> None:
    """The one behind `duckdb.sql` is held in C++, where no search of Python's objects finds it."""
    if callable(get := getattr(sys.modules.get("duckdb"), "default_connection", None)):
        _default[:] = [get()]


def prepare(connection: Any) -> Repair | None:
    try:
        cursor = connection.cursor()  # which leaves the app's transaction and result alone
    except sys.modules["duckdb"].ConnectionException:  # it is closed
        return None
    with cursor:
        for name, path in cursor.execute(WRITABLE_FILES).fetchall():
            _make_read_only(cursor, name, path)
        query = "select name, value from duckdb_settings() where name in ?"
        settings = dict(cursor.execute(query, [list(WITHOUT_THREADS)]).fetchall())
    _ends.append(partial(_set, connection, {name: WITHOUT_THREADS[name] for name in settings}))
    return partial(_set, connection, settings)


def end_threads() -> None:
    for end in _ends:
        end()


def _set(connection: Any, settings: dict[str, str]) -> None:
    # It may have been closed since, or its configuration locked.
    with contextlib.suppress(sys.modules["duckdb"].Error), connection.cursor() as cursor:
        for name, value in settings.items():
            cursor.execute(f"set {name} = {value}")


def _make_read_only(cursor: Any, name: str, path: str) -> None:
    """Each fork would write as if it alone had the file, and overwrite the others' rows."""
    log.warning("only one process can write to DuckDB's %s, so workers have it read-only", path)
    name, path = name.replace('"', '""'), path.replace("'", "''")
    cursor.execute(f"""
        attach ':memory:' as jobpool_spare; use jobpool_spare; detach "{name}";
        attach '{path}' as "{name}" (read_only); use "{name}"; detach jobpool_spare
    """)
