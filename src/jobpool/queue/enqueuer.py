"""Putting jobs into Redis, one at a time or as a stream."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, Self, TypeVar

from jobpool.queue import payload, scripts, search, tracing
from jobpool.queue.batches import Batch, BatchEvent
from jobpool.queue.errors import BatchError, Duration, RedisUnavailable, seconds
from jobpool.queue.handle import Handle
from jobpool.queue.signature import ANY_CALL, Signature

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.connection import Argument
    from jobpool.queue.limit import Rule

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

CHUNK_JOBS, CHUNK_BYTES = 1000, 1024 * 1024
# While the set of delayed jobs grows, each addition makes Redis rehash another job, of any size.
CHUNK_DELAYED_JOBS = 50
CHUNK_RECORDED_JOBS = 250
LONGEST_NAME = 1000


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"{what} must be a str, not {name!r}")
    if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
        raise ValueError(f"{what} must be 1 to {LONGEST_NAME} printable characters: {name[:50]!r}")
    return name


def checked_queue(name: object) -> str:
    queue = checked_name(name, "a queue's name")
    if "," in queue or queue != queue.strip():
        raise ValueError(f"no queue list could name {queue!r}: drop its commas and outer spaces")
    return queue


@dataclass(frozen=True, slots=True)
class NewJob:
    """A job that is about to be sent, as `on_enqueue` hooks see it. They may change `headers`."""

    name: str
    queue: str
    id: str
    args: list[Any]
    kwargs: dict[str, Any]
    headers: dict[str, Any]


EnqueueHook = Callable[[NewJob], object]


@dataclass(frozen=True)
class Enqueuer(Generic[P, R]):
    """A job's name with the options that its enqueues get."""

    name: str
    queue: str
    keep_result: float
    client: Callable[[], Client] = field(repr=False)
    signature: Signature = field(repr=False)
    hooks: Sequence[EnqueueHook] = field(default=(), repr=False)
    rule: Rule | None = field(default=None, repr=False)  # of its limit
    headers: Mapping[str, Any] | None = None
    using: str | None = None  # the Django database whose commit is awaited
    id: str = ""
    delay: int = 0  # microseconds
    at: int = 0
    replaces: bool = False
    batch: Batch | None = None  # of which its jobs are members
    after: BatchEvent | None = None

    def options(
        self,
        *,
        queue: str | None = None,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        replace: bool | None = None,
        headers: Mapping[str, Any] | None = None,
        using: str | None = None,
        batch: Batch | None = None,
        after: BatchEvent | None = None,
    ) -> Self:
        """The same job for another queue, with a unique id or headers, or for later.

        With `replace`, it takes the place of the job that holds its id. With `batch` it is a
        member of that batch, and with `after` it waits for a batch's `succeeded` or `ended`.
        """
        changes: dict[str, Any] = {}
        if queue is not None:
            changes["queue"] = checked_queue(queue)
        if id is not None:
            changes["id"] = checked_name(id, "id")
        if delay is not None and at is not None:
            raise ValueError("give delay or at, not both")
        if delay is not None:
            changes.update(delay=round(seconds(delay, "delay") * 1e6), at=0)
        if at is not None:
            if not isinstance(at, datetime) or at.utcoffset() is None:
                raise ValueError(f"at must be a datetime with a time zone (tzinfo), not {at!r}")
            changes.update(delay=0, at=round(at.timestamp() * 1e6))
        if headers is not None:
            changes["headers"] = {**(self.headers or {}), **headers}
        if using is not None:
            changes["using"] = checked_name(using, "using")
        if replace is not None:
            changes["replaces"] = bool(replace)
        if batch is not None:
            changes["batch"] = batch
        if after is not None:
            changes["after"] = after
        changed = dataclasses.replace(self, **changes)
        changed._check_batch()
        return changed

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return self._submit(*self._prepare(args, kwargs))

    def enqueue_on_commit(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        """Check the call now, and send it when Django's transaction commits; outside one, now."""
        job, handle = self._prepare(args, kwargs)
        handle._awaits_commit = True
        if batch := self._own_batch():
            batch._close_after_commit(self.using)

        def send() -> None:
            if handle._awaits_commit:  # else it was cancelled
                handle._awaits_commit = False
                self._submit(job, handle)

        import_module("django.db.transaction").on_commit(send, self.using)
        return handle

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> Handle[R]:
        return await self._asubmit(*self._prepare(args, kwargs))

    def enqueue_many(
        self,
        calls: Iterable[tuple[Any, ...] | list[Any] | dict[str, Any]],
        *,
        id: Callable[..., str] | None = None,
    ) -> int:
        """Enqueue a job for each tuple of arguments or dict of keywords; return how many were new.

        `id` makes each job's unique id from its arguments. If an item is refused or `calls`
        raises, the jobs before that point are enqueued.
        """
        if self.id:
            raise ValueError("one id cannot name many jobs; pass enqueue_many(id=function)")
        self._check_replace(id)
        tracked = bool(id or self.keep_result or self.rule or self._own_batch())
        stem, width = self._new_run(), 3 if tracked else 1
        chunk: list[Argument] = []
        size = added = 0
        most = CHUNK_RECORDED_JOBS if self.keep_result or self.rule else CHUNK_JOBS
        most = CHUNK_DELAYED_JOBS if self.delay or self.at or self.replaces or self.after else most

        def flush() -> None:
            nonlocal chunk, size, added
            sending, chunk, size = chunk, [], 0
            if sending:
                added += len(sending) // width - len(self._send(sending, tracked, added))

        try:
            for number, call in enumerate(calls):
                args, kwargs = (call, {}) if type(call) is tuple else _arguments(call)
                run = f"{stem}{number:x}"
                unique = checked_name(id(*args, **kwargs), "id") if id else ""
                job = self.write(args, kwargs, run, unique)
                chunk += (job, unique, run) if tracked else (job,)
                size += len(job) + len(unique)
                if len(chunk) >= most * width or size >= CHUNK_BYTES:
                    flush()
        finally:
            flush()
        return added

    def handle(self, run: str) -> Handle[R]:
        """The handle of an earlier enqueue, from its `run` or its `id`."""
        try:
            job = search.look_up(self.client(), run)
        except RedisUnavailable:
            if not payload.is_run(run):  # a run needs no look-up, and `result` waits out outages
                raise
            job = None
        if job:
            signature = self.signature if job.name in (self.name, "") else ANY_CALL
            id, queue = job.id or job.run, job.queue or self.queue
            keeps = bool(job.keep or (self.keep_result and not job.name))
            return Handle(id, job.run, True, self.client(), keeps, queue, signature)
        keeps = bool(self.keep_result)
        return Handle(run, run, True, self.client(), keeps, self.queue, self.signature)

    def write(self, args: Sequence[Any], kwargs: Mapping[str, Any], run: str, id: str) -> bytes:
        plan, typed = self.signature.check(args, kwargs), False
        may_have_headers = self.hooks or self.headers or tracing.API in sys.modules
        headers = self._headers(args, kwargs, id or run) if may_have_headers else None
        if plan:
            args, kwargs, typed = self.signature.encode(plan, args, kwargs)
        meta = payload.Meta(
            run,
            id,
            self.keep_result,
            typed=typed,
            headers=headers,
            batch=self.batch.id if self.batch else "",
            limit=self.rule.allowance(args, kwargs) if self.rule else "",
            at=0,
        )
        return payload.write(self.name, args, kwargs, meta)

    def _headers(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], id: str
    ) -> dict[str, Any] | None:
        headers = {**tracing.trace_headers(), **(self.headers or {})}
        job = NewJob(self.name, self.queue, id, [*args], {**kwargs}, headers)
        for hook in self.hooks:
            hook(job)
        payload.check([job.headers], f"a header of {self.name}")  # they lie one level down
        return job.headers or None

    def _prepare(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[bytes, Handle[R]]:
        self._check_replace(self.id)
        run = self._new_run()
        job, keeps = self.write(args, kwargs, run, self.id), bool(self.keep_result)
        return job, Handle(
            self.id or run, run, True, self.client(), keeps, self.queue, self.signature
        )

    def _submit(self, job: bytes, handle: Handle[R]) -> Handle[R]:
        """Send one job. If another holds its id, the handle becomes that job's."""
        return _held_by(self._send(*self._single(job, handle)), handle)

    async def _asubmit(self, job: bytes, handle: Handle[R]) -> Handle[R]:
        from jobpool.queue import pipeline  # asyncio is slow to import

        try:
            reply = await pipeline.run(self.client(), *self._call(*self._single(job, handle)))
        except RedisUnavailable as error:
            raise self._unconfirmed(error) from None
        return _held_by(self._holders(reply), handle)

    def _single(self, job: bytes, handle: Handle[R]) -> tuple[list[Argument], bool]:
        tracked = bool(self.id or self.keep_result or self.rule or self._own_batch())
        return [job, self.id, handle.run] if tracked else [job], tracked

    def _new_run(self) -> str:
        return payload.new_run(recorded=bool(self.keep_result))

    def _own_batch(self) -> Batch | None:
        """That of which its jobs are members or closing jobs."""
        return self.after.batch if self.after else self.batch

    def _check_batch(self) -> None:
        if not isinstance(self.batch, Batch | None):
            raise TypeError(f"batch must be app.batch() or job.batch, not {self.batch!r}")
        if not isinstance(self.after, BatchEvent | None):
            raise TypeError(f"after must be batch.succeeded or batch.ended, not {self.after!r}")
        if self.batch and self.after:
            raise BatchError("give batch or after, not both: a closing job is in no batch")
        if self.replaces and self._own_batch():
            raise BatchError("replace=True cannot be used in a batch")

    def _check_replace(self, id: object) -> None:
        if self.replaces and not id:
            raise ValueError("replace=True needs an id, which names the job to be replaced")

    def _send(self, jobs: list[Argument], tracked: bool, before: int = 0) -> list[bytes]:
        """Each `tracked` job comes with its id and run. Returns the holders of the ids left out."""
        try:
            reply = self.client().run(*self._call(jobs, tracked, before))
        except RedisUnavailable as error:
            raise self._unconfirmed(error) from None
        return self._holders(reply)

    def _holders(self, reply: list[bytes]) -> list[bytes]:
        if batch := self._own_batch():  # which leaves no job out in silence
            batch._raise_if_refused(reply)
        return reply

    def _call(self, jobs: list[Argument], tracked: bool, before: int = 0) -> tuple[Any, ...]:
        """The script that adds these jobs, and its arguments."""
        at = self.at and self.at + before  # a microsecond for each earlier job keeps the order
        if not tracked:
            return scripts.ENQUEUE, self.queue, self.delay, at, *jobs
        options = self.queue, self.delay, at, payload.milliseconds(self.keep_result)
        if batch := self._own_batch():
            return *batch._adding(self.after and self.after.name), self.name, *options, *jobs
        return scripts.ENQUEUE_TRACKED, *options, int(self.replaces), *jobs

    def _unconfirmed(self, error: RedisUnavailable) -> RedisUnavailable:
        return type(error)(f"the enqueue of {self.name} was not confirmed. {error}")


def _held_by(holders: list[bytes], handle: Handle[R]) -> Handle[R]:
    if holders:
        handle.run, handle.enqueued = holders[0].decode(), False
    return handle


def _arguments(call: object) -> tuple[Sequence[Any], dict[str, Any]]:
    if isinstance(call, dict):
        return (), call
    if isinstance(call, tuple | list):
        return tuple(call), {}
    kind = type(call).__name__
    raise TypeError(f"enqueue_many takes tuples of arguments, not a {kind}; write (value,)")
