"""What `enqueue` returns: the job's name in Redis, and a way to wait for its result."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import msgspec

from jobpool.queue.errors import Duration, JobFailed, RedisUnavailable, seconds

if TYPE_CHECKING:
    from jobpool.queue.link import Link
    from jobpool.queue.store import Store

R = TypeVar("R", covariant=True)

# Each wait ends well within the socket's timeout, so a silent server is told from a slow job.
LONGEST_WAIT = 2.0


@dataclass(slots=True)
class Handle(Generic[R]):
    id: str  # the unique id if one was given, else the same as `run`
    run: str  # names this run alone; `job.handle(run)` makes the handle again elsewhere
    enqueued: bool  # False if a job with this id was already there: the handle is then that job's
    _store: Store = field(repr=False)
    _keeps_result: bool = field(repr=False)

    def __bool__(self) -> bool:
        return self.enqueued

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the job's return value. Raises JobFailed, or TimeoutError after `timeout`."""
        deadline = self._deadline(timeout)
        stored = self._store.call("LINDEX", self._store.prefix + self._key, 0)
        while stored is None:
            wait = self._next_wait(deadline)
            stored = self._store.borrow(lambda link, wait: self._read(self._ask(link, wait)), wait)
        return _unpack(stored)  # type: ignore[no-any-return]

    async def aresult(self, timeout: Duration | None = None) -> R:
        """As `result`. The wait is the event loop's own, so any number can go on at once."""
        import asyncio  # slow to import, and the caller has done so already

        deadline = self._deadline(timeout)
        loop, link = asyncio.get_running_loop(), self._store.link()
        try:
            stored = await asyncio.to_thread(link.call, "LINDEX", link.prefix + self._key, 0)
            while stored is None:
                answered = asyncio.Event()
                socket = self._ask(link, self._next_wait(deadline)).fileno()
                loop.add_reader(socket, answered.set)
                try:
                    await asyncio.wait_for(answered.wait(), 2 * LONGEST_WAIT)
                except TimeoutError:
                    raise RedisUnavailable("Redis went silent while a result was awaited") from None
                finally:
                    loop.remove_reader(socket)
                stored = self._read(link)
        finally:
            link.close()
        return _unpack(stored)  # type: ignore[no-any-return]

    @property
    def _key(self) -> str:
        return f"jobpool:result:{self.run}"

    def _ask(self, link: Link, wait: float) -> Link:
        link.send(link.watch(self._key, wait))
        return link

    def _read(self, link: Link) -> bytes | None:
        return link.read()  # type: ignore[no-any-return]

    def _deadline(self, timeout: Duration | None) -> float:
        if not self._keeps_result:
            raise ValueError("this job keeps no result; give @app.job a keep_result")
        return math.inf if timeout is None else time.monotonic() + seconds(timeout, "timeout")

    def _next_wait(self, deadline: float) -> float:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError(f"job {self.id} has not finished, or its result has expired")
        return min(
            max(left, 0.002), LONGEST_WAIT
        )  # Redis reads a wait that rounds to 0 as for ever


def _unpack(stored: bytes) -> Any:
    result = msgspec.json.decode(stored)
    if "failure" in result:
        raise JobFailed(**result["failure"])
    return result["value"]
