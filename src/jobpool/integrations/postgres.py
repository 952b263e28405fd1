"""PostgreSQL: an interrupted job's query is cancelled. The server would finish it for nobody.

psycopg 3 waits in Python, where the interruption arrives. psycopg2 waits in C, where it does not,
so a thread cancels the query first. Django and SQLAlchemy say whose query that is.
"""

import contextlib
import functools
import os
import sys
import threading
import time
import weakref
from typing import Any, NamedTuple

from jobpool.pool import imports
from jobpool.pool.processes import signals_blocked
from jobpool.pool.spawned_work import SpawnedWork

ACTIVE = 1  # libpq's PQTRANS_ACTIVE
CANCEL_TIMEOUT = 2.0
TICK = 0.25


class Query(NamedTuple):
    """The last that a connection was given."""

    work: SpawnedWork
    began: float


_queries: weakref.WeakKeyDictionary[Any, Query] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_queries.clear)


def install() -> None:
    """Hook the libraries that are loaded, and the others once a job imports them."""
    _hook_loaded()
    imports.LISTENERS.append(_hook_loaded)


def _hook_loaded(*_: object) -> None:
    for module, name, hook in (
        ("psycopg", "Connection", _hook_psycopg),
        ("django.db.backends.signals", "connection_created", _hook_django),
        ("sqlalchemy", "Engine", _hook_sqlalchemy),
    ):
        has_driver = "psycopg" in sys.modules or "psycopg2" in sys.modules
        if has_driver and (target := getattr(sys.modules.get(module), name, None)):
            hook(target)


@functools.cache
def _hook_psycopg(connection_class: Any) -> None:
    wait = connection_class.wait

    def wait_or_cancel(connection: Any, steps: Any, *args: Any, **kwargs: Any) -> Any:
        _note(connection)
        try:
            return wait(connection, steps, *args, **kwargs)
        except BaseException as error:
            if not isinstance(error, connection.Error) and _cancel(connection):
                with contextlib.suppress(connection.Error):  # read the answer, to be usable again
                    wait(connection, steps)
            raise

    connection_class.wait = wait_or_cancel


@functools.cache
def _hook_django(connection_created: Any) -> None:
    def execute(run: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        _note_if_psycopg2(context["connection"].connection)
        return run(sql, params, many, context)

    def wrap(connection: Any, **_: Any) -> None:
        if connection.vendor == "postgresql" and execute not in connection.execute_wrappers:
            connection.execute_wrappers.insert(0, execute)  # the app's own are popped off the end

    connection_created.connect(wrap, weak=False)


@functools.cache
def _hook_sqlalchemy(engine_class: Any) -> None:
    def before(_connection: Any, cursor: Any, *_: Any) -> None:
        _note_if_psycopg2(getattr(cursor, "connection", None))

    sys.modules["sqlalchemy"].event.listen(engine_class, "before_cursor_execute", before)


def _note(connection: Any) -> bool:
    if work := SpawnedWork.current():
        _queries[connection] = Query(work, time.monotonic())
        work.on_cancel.add(_cancel_queries)
    else:
        _queries.pop(connection, None)
    return bool(work)


def _note_if_psycopg2(connection: Any) -> None:
    driver = sys.modules.get("psycopg2.extensions")
    if driver and isinstance(connection, driver.connection) and _note(connection):
        _start_watching(os.getpid())


def _cancel_queries(work: SpawnedWork) -> None:
    for connection, query in _noted():
        if query.work is work:
            _cancel(connection)


def _noted() -> list[tuple[Any, Query]]:
    """A copy, as other threads add to them."""
    connections = [each for reference in _queries.keyrefs() if (each := reference())]
    return [(each, query) for each in connections if (query := _queries.get(each))]


def _cancel(connection: Any) -> bool:
    """Returns whether there was a query, and the server has been asked."""
    with contextlib.suppress(connection.Error):
        if not connection.closed and connection.info.transaction_status == ACTIVE:
            if hasattr(connection, "cancel_safe"):
                connection.cancel_safe(timeout=CANCEL_TIMEOUT)
            else:
                connection.cancel()
            return True
    return False


@functools.cache
def _start_watching(_pid: int) -> None:
    with signals_blocked():  # they are for the main thread
        thread = threading.Thread(target=_watch, name="jobpool-queries", daemon=True)
        with SpawnedWork.for_no_job():
            thread.start()


def _watch() -> None:
    while True:
        time.sleep(TICK)
        _cancel_overdue()


def _cancel_overdue() -> None:
    """A query that began after the interruption is the job's cleaning up, and may finish."""
    for connection, (work, began) in _noted():
        if work.is_held_up(began):
            _cancel(connection)
