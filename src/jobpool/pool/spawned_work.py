"""What a job has started that an exception in the job does not end: calls, threads and queries."""

import concurrent.futures
import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from functools import cached_property
from typing import Any


class SpawnedWork:
    """One job's share. `is_held_up(since)`: does a call begun then keep an interruption from it?"""

    of_plain_job: Callable[[], "SpawnedWork | None"] = staticmethod(lambda: None)  # set by a worker

    def __init__(self, is_held_up: Callable[[float], bool]) -> None:
        self.is_held_up = is_held_up
        self.calls: set[Future[Any]] = set()
        self.on_cancel: set[Callable[[SpawnedWork], None]] = set()
        self.subprocesses: list[Any] = []  # asyncio's transports
        self.used_process_pool = self.cancelled = False

    @cached_property  # as each async job has a SpawnedWork, and few have a thread
    def threads(self) -> weakref.WeakSet[threading.Thread]:
        return weakref.WeakSet()

    @classmethod
    def current(cls) -> "SpawnedWork | None":
        """That of the job for which this code runs."""
        if _for_no_job.get():
            return None
        if (thread := threading.current_thread()) is threading.main_thread():
            return cls.of_plain_job() or _of_task.get(None)
        return _of_task.get(None) or getattr(thread, "jobpool_work", None)

    @staticmethod
    @contextlib.contextmanager
    def for_no_job() -> Iterator[None]:
        """Start threads that serve any job, such as an executor's."""
        token = _for_no_job.set(True)
        try:
            yield
        finally:
            _for_no_job.reset(token)

    def own_this_task(self) -> None:
        """Make this current in the running asyncio task, and in those that it creates."""
        _of_task.set(self)

    def cancel(self) -> None:
        """Drop the calls that have not begun, and end what else can be ended."""
        self.cancelled = True
        for call in self.calls.copy():
            call.cancel()
        for cancel in self.on_cancel.copy():
            cancel(self)

    def ends_within(self, seconds: float) -> bool:
        """Whether nothing is left of it by then, not even a process pool that may be broken."""
        deadline = time.monotonic() + seconds
        running = concurrent.futures.wait(self.calls.copy(), seconds).not_done
        for thread in (threads := list(self.threads)):
            thread.join(max(deadline - time.monotonic(), 0))
        return not (running or self.used_process_pool or any(t.is_alive() for t in threads))

    def add_call(self, call: Future[Any]) -> Future[Any]:
        self.calls.add(call)
        call.add_done_callback(self.calls.discard)
        return call


_of_task: ContextVar[SpawnedWork] = ContextVar("spawned work")
_for_no_job: ContextVar[bool] = ContextVar("for no job", default=False)
