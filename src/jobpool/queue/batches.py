"""Batches: jobs that are counted together, and the jobs that follow their end.

lua/batches.lua does the counting, and lua/batch_steps.lua has the steps that are taken from here.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from itertools import chain
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from jobpool.queue import scripts, transactions
from jobpool.queue.batch_status import BatchStatus, ClosingJob, Event
from jobpool.queue.cancel import POLL, WAIT_FOR_STOP
from jobpool.queue.connection import pairs
from jobpool.queue.errors import BatchError, RedisUnavailable
from jobpool.queue.failure import headline
from jobpool.queue.handle import in_thread
from jobpool.queue.limits import Limits
from jobpool.queue.logger import app_logger
from jobpool.queue.search import PAGE, all_claims

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.connection import Argument, Connection

__all__ = ["Batch", "BatchEvent", "BatchStatus", "Batches", "ClosingJob"]

REFUSALS = {
    b"unknown": "does not exist in this app's Redis and namespace: it has expired, is another "
    "app's, or was not opened by `with app.batch() as batch:`",
    b"closed": "is closed. Enqueue inside its `with` block, or from a member through `job.batch`",
    b"cancelled": "has been cancelled",
    b"abandoned": "was abandoned: its block raised, or it stayed open for an hour with no new job",
    b"held": "cannot take a member with the id {!r}, which another job holds",
}


class BatchEvent(NamedTuple):
    """A moment in a batch's life, for `options(after=...)`."""

    batch: Batch
    name: Event


class Batch:
    """A batch of jobs, from `app.batch()` or `job.batch`. A new one is open in a `with` block."""

    def __init__(self, client: Client, id: str | None = None, *, of_member: bool = False) -> None:
        if id is not None and not isinstance(id, str):
            raise TypeError(f"a batch's id is a str, not {id!r}")
        self.id = os.urandom(8).hex() if id is None else id
        self._client, self._is_new, self._of_member = client, id is None, of_member
        self._databases: set[str | None] = set()  # whose commits some of its jobs wait for
        self._is_in_block = self._is_closed = False
        self._on_close: Callable[[], object] | None = None

    def __repr__(self) -> str:
        return f"<Batch {self.id}>"

    @property
    def succeeded(self) -> BatchEvent:
        """When it is closed and all its members have succeeded."""
        return BatchEvent(self, "succeeded")

    @property
    def ended(self) -> BatchEvent:
        """When it is closed and all its members have ended, however."""
        return BatchEvent(self, "ended")

    def __enter__(self) -> Self:
        if not self._is_new:
            raise BatchError(f"batch {self.id} cannot be opened again; app.batch() makes a new one")
        self._is_new = False
        self._step("open")
        self._is_in_block = True
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._is_in_block = False
        if error is None:
            transactions.after_commit(self._databases, self._close)
        else:
            with contextlib.suppress(RedisUnavailable):  # its silence will have it abandoned
                self._step("close", f"its block raised {headline(error)}")

    async def __aenter__(self) -> Self:
        return await in_thread(self.__enter__)

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await in_thread(self.__exit__, kind, error, traceback)

    def status(self) -> BatchStatus:
        """Raises LookupError if the batch is unknown, or its record has expired."""
        for status in self._client.borrow(_read, [self.id]):
            return status
        raise self._unknown()

    async def astatus(self) -> BatchStatus:
        return await in_thread(self.status)

    def cancel(self) -> bool:
        """Cancel its members and its success jobs. False if it had finished or been cancelled."""
        answer: bytes = self._step("cancel")
        if answer == b"unknown":
            raise self._unknown()
        if answer != b"no":
            self._cancel_members(WAIT_FOR_STOP)
        return answer == b"yes"

    async def acancel(self) -> bool:
        return await in_thread(self.cancel)

    # For the Enqueuer.

    def _adding(self, after: Event | None) -> tuple[Any, ...]:
        """The script that adds members, or else closing jobs, and its first arguments."""
        if after:
            return scripts.BATCH_STEPS, "add_closing_jobs", self.id, after
        who = "member" if self._of_member else "producer"
        return scripts.BATCH_STEPS, "add_members", self.id, who

    def _raise_if_refused(self, reply: list[bytes]) -> None:
        if reply:
            why = REFUSALS[reply[0]].format(*map(bytes.decode, reply[1:]))
            raise BatchError(f"batch {self.id} {why}")

    def _close_after_commit(self, database: str | None) -> None:
        self._databases.add(database)

    # For checkpoints.

    def _after_close(self, action: Callable[[], object]) -> None:
        """Call this, in place of any earlier one, once it has closed; never if it is abandoned."""
        if self._is_closed:
            action()
        else:
            self._on_close = action

    # Cancelling. Each step is safe to repeat, and housekeepers take over if the caller dies.

    def _cancel_members(self, wait: float) -> None:
        is_running = self._stop_members()
        for queue in (q for each in self._client.borrow(_read, [self.id]) for q in each.queues):
            self._drop_members("drop_waiting", queue)
            self._drop_parked_members(queue)
        self._drop_members("drop_delayed")
        deadline = time.monotonic() + wait
        while is_running and time.monotonic() < deadline:
            time.sleep(5 * POLL)
            is_running = self._stop_members()
        if not is_running:
            self._step("finish_cancelling")

    def _stop_members(self) -> bool:
        """Returns whether any worker holds one."""
        claims, held = all_claims(self._client), 0
        while page := claims[:PAGE]:
            looked, members = self._step("stop_members", *chain.from_iterable(page))
            held += members
            del claims[:looked]
        return bool(held)

    def _drop_members(self, step: str, *place: Argument) -> None:
        skip = 0
        while skip is not None:
            skip = self._step(step, skip, *place)

    def _drop_parked_members(self, queue: str) -> None:
        self._drop_members("drop_in_turns", queue)
        for lanes in Limits(self._client).lanes_of(queue):
            skip = 0
            while page := lanes[:PAGE]:
                through, skip = self._step("drop_in_lanes", skip, queue, *page)
                del lanes[:through]

    def _close(self) -> None:
        self._raise_if_refused(self._step("close"))
        self._is_closed = True
        if self._on_close:
            self._on_close()

    def _step(self, name: str, *arguments: Argument) -> Any:
        return self._client.run(scripts.BATCH_STEPS, name, self.id, *arguments)

    def _unknown(self) -> LookupError:
        return LookupError(f"batch {self.id:.100} {REFUSALS[b'unknown']}")


class Batches:
    """The batches of one namespace. This needs Redis alone, and no running pool."""

    def __init__(self, client: Client) -> None:
        self._client, self._keys = client, client.keys

    def count(self) -> int:
        """Of those that are unfinished."""
        return int(self._client.call("ZCARD", self._keys.batches))

    def unfinished(self, limit: int = 100, offset: int = 0) -> list[BatchStatus]:
        """Those that are open or have members pending, newest first."""
        return self._page(self._keys.batches, limit, offset)

    def finished(self, limit: int = 100, offset: int = 0) -> list[BatchStatus]:
        """The last to finish first, of the last thousand. Those that have expired are left out."""
        return self._page(self._keys.finished_batches, limit, offset)

    def takes_back(self, id: str) -> bool:
        """Whether a failed member that is retried still counts for this batch."""
        key = self._keys.batch + id
        total, stopped, final = self._client.call("HMGET", key, "total", "stopped", "final")
        return bool(total) and stopped != b"cancelled" and not final

    def attend_to_due(self, ids: Sequence[bytes]) -> None:
        """Abandon silent batches, and release the closing jobs that one script could not."""
        for id in map(bytes.decode, ids):
            if Batch(self._client, id)._step("attend"):
                app_logger().error("batch %s is abandoned after an hour with no new job", id)

    def _page(self, key: str, limit: int, offset: int) -> list[BatchStatus]:
        ids = self._client.call("ZRANGE", key, offset, offset + limit - 1, "REV") if limit else []
        return self._client.borrow(_read, list(map(bytes.decode, ids)))


def read_records(connection: Connection, ids: list[str]) -> list[dict[str, bytes]]:
    """Each batch's hash, which is empty if it does not exist."""
    replies = connection.call_each([("HGETALL", connection.keys.batch + id) for id in ids])
    return [{name.decode(): value for name, value in pairs(flat)} for flat in replies]


def _read(connection: Connection, ids: list[str]) -> list[BatchStatus]:
    records = zip(ids, read_records(connection, ids), strict=True)
    return [BatchStatus.of(id, record) for id, record in records if record]
