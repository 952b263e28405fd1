"""An event loop that knows which job started which subprocess."""

import asyncio
import contextlib
from contextvars import ContextVar
from typing import Any

import psutil

_started: ContextVar[list[asyncio.SubprocessTransport]] = ContextVar("subprocesses")


class EventLoop(asyncio.SelectorEventLoop):
    async def subprocess_exec(self, *args: Any, **kwargs: Any) -> Any:
        return _noted(await super().subprocess_exec(*args, **kwargs))

    async def subprocess_shell(self, *args: Any, **kwargs: Any) -> Any:
        return _noted(await super().subprocess_shell(*args, **kwargs))


def note_subprocesses() -> None:
    """From now on, of the current task and the tasks that it creates."""
    _started.set([])


def kill_noted_subprocesses() -> None:
    """Among jobs that overlap, start times do not tell whose a process is."""
    for transport in _started.get():
        if transport.get_returncode() is None:
            with contextlib.suppress(psutil.Error):
                child = psutil.Process(transport.get_pid())
                for process in (child, *child.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        process.kill()


def _noted(started: tuple[asyncio.SubprocessTransport, Any]) -> Any:
    noted = _started.get([])
    noted[:] = [*(each for each in noted if each.get_returncode() is None), started[0]]
    return started
