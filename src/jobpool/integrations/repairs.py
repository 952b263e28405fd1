"""What is done about each kind of object that an app makes at import."""

import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any

from jobpool.integrations import (
    apscheduler,
    asyncio,
    asyncpg,
    clients,
    duckdb,
    executors,
    filelock,
    files,
    inherited,
    loguru,
    multiprocessing,
    mysql,
    peewee,
    psycopg,
    queue_listener,
    random,
    sqlalchemy,
)
from jobpool.integrations.inherited import Repair
from jobpool.pool.log import log

# Each function is called once for each instance, after the import, and may return a repair for
# every fork to make. Owners come before what they own: a session, its pool, its connection.
Table = dict[str, Callable[[Any], Repair | None]]
REPAIRS: Table = {
    "concurrent.futures.thread._WorkItem": executors.await_task,
    "concurrent.futures.process._WorkItem": executors.await_task,
    "concurrent.futures.thread.ThreadPoolExecutor": executors.prepare_threads,
    "concurrent.futures.process.ProcessPoolExecutor": executors.prepare_processes,
    "joblib.externals.loky.reusable_executor._ReusablePoolExecutor": executors.prepare_joblib,
    "multiprocessing.pool.Pool": multiprocessing.prepare_pool,
    "multiprocessing.queues.Queue": multiprocessing.prepare_queue,
    "multiprocessing.managers.BaseProxy": multiprocessing.prepare_proxy,
    "asyncio.selector_events.BaseSelectorEventLoop": asyncio.prepare_loop,
    "uvloop.loop.Loop": asyncio.prepare_uvloop,
    "random.Random": random.prepare,
    "numpy.random.bit_generator.BitGenerator": random.prepare_numpy,
    "sqlalchemy.orm.session.Session": sqlalchemy.prepare_session,
    "sqlalchemy.orm.session.sessionmaker": sqlalchemy.prepare_later_sessions,
    "sqlalchemy.engine.base.Connection": sqlalchemy.prepare_connection,
    "sqlalchemy.pool.base._ConnectionRecord": sqlalchemy.prepare_pooled,
    "psycopg_pool.pool.ConnectionPool": psycopg.prepare_pool,
    "psycopg_pool.pool_async.AsyncConnectionPool": psycopg.prepare_async_pool,
    "redis.asyncio.connection.ConnectionPool": clients.reset_in_forks,
    "asyncpg.pool.Pool": asyncpg.prepare_pool,
    "asyncpg.connection.Connection": asyncpg.prepare_connection,
    "peewee.Database": peewee.prepare,
    "filelock.BaseFileLock": filelock.prepare,
    "diskcache.core.Cache": clients.close_now,
    "pymemcache.client.base.Client": clients.close_in_forks,
    "http.client.HTTPConnection": clients.close_in_forks,
    "apscheduler.schedulers.background.BackgroundScheduler": apscheduler.prepare,
    "logging.handlers.QueueListener": queue_listener.prepare,
    "loguru._handler.Handler": loguru.prepare,
    "io.TextIOWrapper": files.prepare_writer,
    "io.BufferedWriter": files.prepare_writer,
    "io.BufferedRandom": files.prepare_writer,
    "io.FileIO": files.prepare_reader,
}
# These repairs cost a connection or threads, so only processes that run jobs make them.
RECONNECTIONS: Table = {
    "psycopg.BaseConnection": psycopg.prepare_connection,
    "psycopg2.extensions.connection": psycopg.prepare_psycopg2,
    "pymysql.connections.Connection": mysql.prepare_pymysql,
    "MySQLdb.connections.Connection": mysql.prepare_mysqlclient,
    "mysql.connector.abstracts.MySQLConnectionAbstract": mysql.prepare_connector,
    "duckdb.DuckDBPyConnection": duckdb.prepare,
}
# Where the threads come from that forks start again, by a repair or by themselves, or do not need.
HARMLESS_THREADS = (
    *("concurrent.futures", "multiprocessing", "logging.handlers", "psycopg_pool"),
    *("opentelemetry", "pymongo", "sentry_sdk", "loguru", "tqdm", "anyio", "apscheduler"),
)


_repairs: list[Repair] = []
_reconnections: list[Repair] = []


def prepare() -> None:
    """Call it once the app is imported, in a process that is going to fork."""
    duckdb.reveal_default_connection()
    found = inherited.instances([*REPAIRS, *RECONNECTIONS])
    _repairs[:], _reconnections[:] = _apply(REPAIRS, found), _apply(RECONNECTIONS, found)


def repair() -> None:
    for each in _repairs:
        try:
            each()
        except Exception:
            log.exception("an object from the import may not work in this process")


def reconnect(_worker: object) -> None:
    for each in _reconnections:
        each()


def lost_threads() -> list[str]:
    """The names of the app's threads that its forks will be without."""
    others = [each for each in threading.enumerate() if each is not threading.current_thread()]
    return [thread.name for thread in others if not _is_harmless(thread)]


def _apply(table: Table, found: dict[str, list[Any]]) -> list[Repair]:
    repairs = []
    for path, prepare_one in table.items():
        for each in found[path]:
            try:
                repairs.append(prepare_one(each))
            except Exception as error:  # most rely on a library's private parts, which may change
                log.warning("a %s from the import may not work in the workers: %r", path, error)
    return list(dict.fromkeys(filter(None, repairs)))


def _is_harmless(thread: threading.Thread) -> bool:
    origin = getattr(getattr(thread, "_target", None) or thread, "__module__", None) or ""
    frame = sys._current_frames().get(thread.ident or 0)
    stack = [each for each, _ in traceback.walk_stack(frame)] if frame else []
    runs_a_loop = any(f.f_code.co_qualname == "BaseEventLoop.run_forever" for f in stack)
    return origin.startswith(HARMLESS_THREADS) or runs_a_loop
