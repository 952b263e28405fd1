"""A worker's event loop, which knows which job started which subprocess."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import psutil

from jobpool.pool.engine import SpawnedWork
from jobpool.pool.processes import kill_all

T = TypeVar("T")


def new_event_loop() -> asyncio.AbstractEventLoop:
    """A loop of the kind that the app's policy names, such as uvloop's."""
    loop = asyncio.new_event_loop()
    for name in ("subprocess_exec", "subprocess_shell"):
        setattr(loop, name, partial(_start_subprocess, getattr(loop, name)))
    return loop


def complete(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine. An exit in a job's subtask is for the job that awaits it, not the worker."""
    task = loop.create_task(coroutine)
    while not task.done():
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_until_complete(task)
    return task.result()


async def end_work(work: SpawnedWork) -> None:
    """End what an interrupted job started. It lasts as long as its calls in executors do."""
    work.cancel()
    for transport in _live_subprocesses(work):
        with contextlib.suppress(psutil.Error):
            child = psutil.Process(transport.get_pid())
            kill_all([child, *child.children(recursive=True)])
    await asyncio.gather(*map(asyncio.wrap_future, work.calls.copy()), return_exceptions=True)


async def _start_subprocess(start: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
    transport, protocol = await start(*args, **kwargs)
    if work := SpawnedWork.current():
        work.subprocesses = [*_live_subprocesses(work), transport]
    return transport, protocol


def _live_subprocesses(work: SpawnedWork) -> list[asyncio.SubprocessTransport]:
    return [each for each in work.subprocesses if each.get_returncode() is None]
