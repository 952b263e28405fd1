"""A batch's record, as `batch.status()` returns it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal, cast

from jobpool.queue.status import time_if_any

BatchState = Literal["open", "running", "succeeded", "failed", "cancelled", "abandoned"]
Event = Literal["succeeded", "ended"]
ClosingState = Literal["waiting", "enqueued", "cancelled"]


@dataclass(frozen=True, slots=True)
class ClosingJob:
    """A job that was enqueued with `after=`."""

    id: str  # its run
    name: str
    queue: str
    after: Event
    state: ClosingState


@dataclass(frozen=True, slots=True)
class BatchStatus:
    """A batch at one moment. Times are in UTC, by Redis's clock."""

    id: str
    state: BatchState
    job: str  # the name of its first member
    queues: list[str]
    total: int
    succeeded: int
    failed: int
    cancelled: int
    pending: int  # delayed, waiting or running
    created_at: datetime | None
    closed_at: datetime | None
    finished_at: datetime | None  # None while any member is pending
    error: str  # why it was abandoned, or that members were deleted
    closing_jobs: list[ClosingJob]  # the first twenty
    closing_total: int

    @classmethod
    def of(cls, id: str, record: dict[str, bytes]) -> "BatchStatus":
        total, succeeded, failed, cancelled = (
            int(record[name]) for name in ("total", "succeeded", "failed", "cancelled")
        )
        return cls(
            id=id,
            state=_state(record),
            job=record.get("job", b"").decode(),
            queues=sorted(_family(record, "queue:")),
            total=total,
            succeeded=succeeded,
            failed=failed,
            cancelled=cancelled,
            pending=total - succeeded - failed - cancelled,
            created_at=time_if_any(record, "created"),
            closed_at=time_if_any(record, "closed"),
            finished_at=time_if_any(record, "finished"),
            error=record.get("error", b"").decode(),
            closing_jobs=_closing_jobs(record),
            closing_total=int(record.get("closing", 0)),
        )


def _state(record: dict[str, bytes]) -> BatchState:
    if "stopped" in record:
        return cast(BatchState, record["stopped"].decode())
    if "finished" not in record:
        return "running" if "closed" in record else "open"
    if int(record["failed"]):
        return "failed"
    return "cancelled" if int(record["cancelled"]) else "succeeded"


def _closing_jobs(record: dict[str, bytes]) -> list[ClosingJob]:
    jobs, released = {}, _family(record, "released:")
    for run, fields in _family(record, "closing:").items():
        number, event, queue, name = fields.split("\0")
        state = cast(ClosingState, released.get(run, "waiting"))
        jobs[int(number)] = ClosingJob(run, name, queue, cast(Event, event), state)
    return [jobs[number] for number in sorted(jobs)]


def _family(record: dict[str, bytes], start: str) -> dict[str, str]:
    """The fields whose names begin so, by the rest of their names."""
    return {
        name.removeprefix(start): value.decode()
        for name, value in record.items()
        if name.startswith(start)
    }
