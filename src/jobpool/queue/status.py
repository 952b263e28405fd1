"""A job's record, as `handle.status()` returns it."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, cast

import msgspec

from jobpool.queue import payload, scripts
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.failure import Failure
from jobpool.queue.limits import Limits

if TYPE_CHECKING:
    from jobpool.queue.client import Client

State = Literal["scheduled", "waiting", "running", "succeeded", "failed", "cancelled"]

EPOCH = datetime.fromtimestamp(0, UTC)


@dataclass(frozen=True, slots=True)
class AttemptStatus:
    """One execution of a job."""

    number: int
    worker: str
    started_at: datetime
    error: Failure | None  # None while it runs, and if it returned or snoozed


@dataclass(frozen=True, slots=True)
class JobStatus:
    """A job at one moment. Times are in UTC, by Redis's clock.

    Of a result that has no record, as those of 0.1.0, only the ids and the state are known.
    """

    id: str
    run: str
    state: State
    name: str
    queue: str
    args: list[Any]  # as JSON has them
    kwargs: dict[str, Any]
    headers: dict[str, Any]
    progress: float | None
    enqueued_at: datetime | None
    due_at: datetime | None
    started_at: datetime | None  # the first attempt
    finished_at: datetime | None
    attempts: list[AttemptStatus]  # the last hundred, oldest first
    waits_for: str | None = None  # under a limit, as in "the rate of limit mail"

    @property
    def last_attempted_at(self) -> datetime | None:
        return self.attempts[-1].started_at if self.attempts else None

    @property
    def errors(self) -> list[Failure]:
        return [attempt.error for attempt in self.attempts if attempt.error]


def store_progress(client: Client, run: str, worker: str, ticket: int, fraction: float) -> None:
    with contextlib.suppress(RedisUnavailable):  # which is no reason for the job to fail
        client.run(scripts.PROGRESS, run, worker, ticket, fraction)


def read_status(client: Client, run: str) -> JobStatus | None:
    now, flat, result = client.run(scripts.READ_RECORD, run)
    if not flat and not result:
        return None
    record = dict(zip(map(bytes.decode, flat[::2]), flat[1::2], strict=True))
    job = payload.read(record["job"]) if flat else payload.Payload("")
    args, kwargs = job.arguments()
    attempts = _attempts(record)
    return JobStatus(
        id=job.meta.id or run,
        run=run,
        state=_state(record, result, now),
        name=job.name,
        queue=record.get("queue", b"").decode(),
        args=args,
        kwargs=kwargs,
        headers=job.meta.headers or {},
        progress=float(record["progress"]) if "progress" in record else None,
        enqueued_at=time_if_any(record, "enqueued"),
        due_at=time_if_any(record, "due"),
        started_at=time_if_any(record, "started") or (attempts[0].started_at if attempts else None),
        finished_at=time_if_any(record, "finished"),
        attempts=attempts,
        waits_for=Limits(client).waits_for(run) if job.meta.limit else None,
    )


def _state(record: dict[str, bytes], result: bytes | None, now: int) -> State:
    if result:  # left by a worker of 0.1.0
        return "succeeded" if result.startswith(b'{"value"') else "failed"
    if record["state"] == b"waiting" and int(record["due"]) > now:
        return "scheduled"
    return cast(State, record["state"].decode())


def _attempts(record: dict[str, bytes]) -> list[AttemptStatus]:
    numbers = (int(field.partition(":")[2]) for field in record if field.startswith("attempt:"))
    attempts = []
    for number in sorted(numbers):
        started, worker = record[f"attempt:{number}"].split(b"\0")
        error = record.get(f"error:{number}")
        failure = msgspec.json.decode(error, type=Failure) if error else None
        attempts.append(AttemptStatus(number, worker.decode(), _time(started), failure))
    return attempts


def _time(microseconds: bytes) -> datetime:
    return EPOCH + timedelta(microseconds=int(microseconds))


def time_if_any(record: dict[str, bytes], field: str) -> datetime | None:
    return _time(record[field]) if field in record else None
