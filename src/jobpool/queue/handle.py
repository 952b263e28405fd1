"""What `enqueue` returns: the job's name in Redis, its status and result, and cancelling it."""

from __future__ import annotations

import contextlib
import math
import select
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import msgspec

from jobpool.queue.cancel import cancel
from jobpool.queue.errors import Duration, JobFailed, RedisUnavailable, RedisUnusable, seconds
from jobpool.queue.signature import ANY_CALL, Signature
from jobpool.queue.status import JobStatus, read_status

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.connection import Connection

R = TypeVar("R", covariant=True)

# A look that is not answered so long after its end tells a silent server from a slow job.
LONGEST_WAIT, SILENCE = 2.0, 2.0
POLL = 0.05

# Entered for each wait, with the awaited job's queue. A pool's workers set it.
around_wait: Callable[[str], contextlib.AbstractContextManager[object]]
around_wait = contextlib.nullcontext
# Told every few seconds of a wait which worker is running the awaited job. They set this too.
on_running: Callable[[str], None] | None = None


async def in_thread(call: Callable[..., R], /, *args: object, **kwargs: object) -> R:
    import asyncio  # slow to import, and the caller has done so already

    return await asyncio.to_thread(call, *args, **kwargs)


@dataclass(slots=True)
class Handle(Generic[R]):
    """One enqueued job. It is false if the enqueue was left out for its id."""

    id: str  # the unique id if one was given, else the same as `run`
    run: str  # names this run alone; `job.handle(run)` makes the handle again elsewhere
    enqueued: bool  # False if a job with this id was already there: the handle is then that job's
    _client: Client = field(repr=False)
    _keeps_result: bool = field(repr=False)
    _queue: str = field(repr=False, compare=False)
    _signature: Signature = field(default=ANY_CALL, repr=False, compare=False)
    _awaits_commit: bool = field(default=False, repr=False, compare=False)

    def __bool__(self) -> bool:
        return self.enqueued

    def result(self, timeout: Duration | None = None) -> R:
        """Wait for the job's return value. Raises JobFailed, or TimeoutError after `timeout`."""
        with around_wait(self._queue):
            stored = self._wait(timeout)
        return cast(R, _unpack(stored, self._signature))

    async def aresult(self, timeout: Duration | None = None) -> R:
        """As `result`. The wait is the event loop's own, and takes a connection but no thread."""
        with around_wait(self._queue):
            stored = await self._await(timeout)
        return cast(R, _unpack(stored, self._signature))

    def status(self) -> JobStatus:
        """The job's record. Raises LookupError if that has expired."""
        if not self._keeps_result:
            raise ValueError("this job has no record; give @app.job or the App a keep_result")
        if found := read_status(self._client, self.run):
            args, kwargs, _ = self._signature.decode(found.args, found.kwargs)
            return replace(found, args=args, kwargs=kwargs)
        raise LookupError(f"job {self.id} has no record: it has expired, or the job was not sent")

    async def astatus(self) -> JobStatus:
        return await in_thread(self.status)

    def cancel(self) -> bool:
        """True if this stopped the job or kept it from starting; False if it had ended."""
        if self._awaits_commit:
            self._awaits_commit = self.enqueued = False
            return True
        return cancel(self._client, self.run, "" if self.id == self.run else self.id, self._queue)

    async def acancel(self) -> bool:
        return await in_thread(self.cancel)

    def _report_worker(self, tell: Callable[[str], None]) -> None:
        status = read_status(self._client, self.run)
        if status and status.state == "running":
            tell(status.attempts[-1].worker)

    def _wait(self, timeout: Duration | None) -> bytes:
        for wait in (waiting := _ResultWait(self, timeout)):
            with waiting.through_outages():
                if stored := self._client.borrow(waiting.look, wait):
                    return stored
                if on_running and wait == LONGEST_WAIT:
                    self._report_worker(on_running)
            time.sleep(waiting.pause)
        raise waiting.timed_out()

    async def _await(self, timeout: Duration | None) -> bytes:
        import asyncio  # slow to import, and the caller has done so already

        from jobpool.queue.pipeline import readable

        with contextlib.closing(self._client.connection()) as connection:
            for wait in (waiting := _ResultWait(self, timeout)):
                with waiting.through_outages():
                    await asyncio.to_thread(waiting.ask, connection, wait)  # it may have to connect
                    await readable(connection, wait + SILENCE)
                    if stored := waiting.hear(connection, 0):
                        return stored
                    if on_running and wait == LONGEST_WAIT:
                        await in_thread(self._report_worker, on_running)
                await asyncio.sleep(waiting.pause)
        raise waiting.timed_out()


class _ResultWait:
    """One wait for a result, as a series of looks that each block in Redis for a while."""

    def __init__(self, handle: Handle[Any], timeout: Duration | None) -> None:
        if not handle._keeps_result:
            raise ValueError("this job keeps no result; give @app.job a keep_result")
        self._id, self._key = handle.id, handle._client.keys.result + handle.run
        limit = math.inf if timeout is None else seconds(timeout, "timeout")
        self._deadline = time.monotonic() + limit
        self._outage: RedisUnavailable | None = None
        self._blocks = False
        self.pause = 0.0  # before the next look

    def __iter__(self) -> Iterator[float]:
        """How long each look may block. The first does not, and is made whatever the timeout."""
        yield 0
        while (left := self._deadline - time.monotonic()) > 0:
            yield min(max(left, 0.002), LONGEST_WAIT)  # Redis takes next to 0 as for ever

    def look(self, connection: Connection, wait: float) -> bytes | None:
        self.ask(connection, wait)
        return self.hear(connection, wait + SILENCE)

    def ask(self, connection: Connection, wait: float) -> None:
        self._blocks = wait > 0
        block = [connection.peek(self._key, wait)] if self._blocks else []
        connection.send(*block, ("LINDEX", self._key, 0))

    def hear(self, connection: Connection, timeout: float) -> bytes | None:
        poller = select.poll()
        poller.register(connection.fileno(), select.POLLIN)
        if not poller.poll(timeout * 1000):
            connection.close()
            raise RedisUnavailable("Redis has gone silent")
        # A full Redis lets nobody block, but still answers the plain look that follows.
        refused = self._blocks and isinstance(connection.read(refusable=True), Exception)
        self.pause, self._outage = POLL if refused else 0, None
        return cast(bytes | None, connection.read())

    @contextlib.contextmanager
    def through_outages(self) -> Iterator[None]:
        try:
            yield
        except RedisUnusable:
            raise
        except RedisUnavailable as error:
            self.pause, self._outage = POLL, error

    def timed_out(self) -> TimeoutError:
        if self._outage:
            return TimeoutError(f"no word of job {self._id}. {self._outage}")
        return TimeoutError(f"job {self._id} has not finished, or its result has expired")


def _unpack(stored: bytes, signature: Signature) -> Any:
    result = msgspec.json.decode(stored)
    if "failure" in result:
        raise JobFailed(**result["failure"])
    return signature.decode_result(result["value"], result.get("typed", False))
