"""Django in a test: jobs work inside the test's transaction, on the test's own connections."""

import contextlib
import sys
from collections.abc import AsyncIterator, Iterator
from importlib import import_module
from typing import Any

from jobpool.integrations import django


def connections() -> list[Any]:
    """This thread's. Call it outside an event loop, where Django keeps others."""
    return list(sys.modules["django.db"].connections.all()) if django.in_use() else []


@contextlib.contextmanager
def as_if_committed(connections: list[Any]) -> Iterator[None]:
    """Run the `on_commit` callbacks that a job adds, which the test's transaction would hold."""
    with contextlib.ExitStack() as stack:
        for connection in connections:
            if connection.in_atomic_block:
                capture = import_module("django.test").TestCase.captureOnCommitCallbacks
                stack.enter_context(_once(connection, capture))
        yield


@contextlib.contextmanager
def _once(connection: Any, capture: Any) -> Iterator[None]:
    before = len(connection.run_on_commit)
    with capture(using=connection.alias, execute=True):
        yield
    del connection.run_on_commit[before:]  # or a capture of the test's would run them again


@contextlib.asynccontextmanager
async def lent_to_async_job(connections: list[Any]) -> AsyncIterator[None]:
    """Give the job a thread for its ORM calls, as a worker does, and these connections there."""
    if not connections:
        yield
        return
    sync, handler = import_module("asgiref.sync"), sys.modules["django.db"].connections

    def adopt() -> None:
        for connection in connections:
            handler[connection.alias] = connection

    with contextlib.ExitStack() as stack:
        for connection in connections:
            connection.inc_thread_sharing()
            stack.callback(connection.dec_thread_sharing)
        async with sync.ThreadSensitiveContext():
            await sync.sync_to_async(adopt)()
            yield
