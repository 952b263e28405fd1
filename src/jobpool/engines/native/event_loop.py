"""An event loop that knows which job started which subprocess, and which call in a thread."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any, TypeVar

import psutil

from jobpool.pool.processes import kill_all

T = TypeVar("T")


class SpawnedWork:
    """What a job has started that cancelling its task does not end."""

    def __init__(self) -> None:
        self._subprocesses: list[asyncio.SubprocessTransport] = []
        self._calls: set[Future[Any]] = set()

    @classmethod
    def of_this_task(cls) -> "SpawnedWork":
        """From now on, and with those of the tasks that it creates."""
        _current.set(spawned := cls())
        return spawned

    @classmethod
    def current(cls) -> "SpawnedWork | None":
        return _current.get(None)

    def add_subprocess(self, transport: asyncio.SubprocessTransport) -> None:
        self._subprocesses = [*self._live_subprocesses(), transport]

    def add_call(self, call: Future[Any]) -> None:
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def end(self) -> None:
        """No thread can be killed. The job lasts as long, which may cost its worker's life."""
        for transport in self._live_subprocesses():
            with contextlib.suppress(psutil.Error):
                child = psutil.Process(transport.get_pid())
                kill_all([child, *child.children(recursive=True)])
        await asyncio.gather(*map(asyncio.wrap_future, self._calls.copy()), return_exceptions=True)

    def _live_subprocesses(self) -> list[asyncio.SubprocessTransport]:
        return [each for each in self._subprocesses if each.get_returncode() is None]


_current: ContextVar[SpawnedWork] = ContextVar("spawned work")


class EventLoop(asyncio.SelectorEventLoop):
    """Notes each subprocess in the SpawnedWork of the job that starts it."""

    def __init__(self) -> None:
        super().__init__()
        self.set_default_executor(_Threads(thread_name_prefix="asyncio"))

    def complete(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """An exit in a job's subtask is for the job that awaits it, and not for the worker."""
        task = self.create_task(coroutine)
        while not task.done():
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self.run_until_complete(task)
        return task.result()

    async def subprocess_exec(self, *args: Any, **kwargs: Any) -> Any:
        return _noted(await super().subprocess_exec(*args, **kwargs))

    async def subprocess_shell(self, *args: Any, **kwargs: Any) -> Any:
        return _noted(await super().subprocess_shell(*args, **kwargs))


class _Threads(ThreadPoolExecutor):
    """Notes each call likewise."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = super().submit(function, *args, **kwargs)
        # A slow name server is not the job's work, and no reason to kill a worker.
        if function is not socket.getaddrinfo and (spawned := SpawnedWork.current()):
            spawned.add_call(call)
        return call


def _noted(started: tuple[asyncio.SubprocessTransport, Any]) -> Any:
    if spawned := SpawnedWork.current():
        spawned.add_subprocess(started[0])
    return started
