"""Stored jobs, failures and records as rows. Any field of another producer's may be odd."""

from datetime import UTC, datetime
from hashlib import sha1

from msgspec.structs import replace

from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue import payload
from jobpool.queue.client import Client
from jobpool.queue.errors import BadPayload
from jobpool.queue.status import JobStatus, State, read_status

UNREADABLE = "(unreadable)"
_SAME_IN_A_STATUS = "id", "run", "name", "queue", "args", "kwargs"


def digest(raw: bytes) -> str:
    """As Lua's `key_of`."""
    return sha1(raw, usedforsecurity=False).hexdigest()[:16]


def moment(microseconds: float) -> datetime | None:
    return datetime.fromtimestamp(microseconds / 1e6, UTC) if 0 <= microseconds < 2e17 else None


def detail_of(client: Client, row: JobRow, raw: bytes) -> JobDetail:
    """With the job's record, if it has one."""
    try:
        headers = payload.read(raw).meta.headers
    except BadPayload:
        headers = None
    text = raw.decode(errors="backslashreplace")
    detail = JobDetail(job=row, headers=headers or {}, payload=text)
    status = read_status(client, row.run) if row.run else None
    return _with_status(detail, status) if status and status.name else detail


def of_status(status: JobStatus, engine: str) -> JobDetail:
    """A job of which only the record has been read."""
    state: State = status.state
    last = status.attempts[-1] if status.attempts else None
    error = last.error if last and state == "failed" else None
    times = {"running": status.last_attempted_at, "waiting": status.due_at}
    row = JobRow(
        **{name: getattr(status, name) for name in _SAME_IN_A_STATUS},
        state=state,
        engine=engine,
        at=status.finished_at or times.get(state, status.due_at),
        tries=len(status.errors),
        why=status.waits_for and f"it waits for {status.waits_for}",
        worker=last.worker if last and state == "running" else None,
        exception=error.exception if error else None,
        error=error.error if error else None,
    )
    backtrace = error.backtrace if error else []
    return _with_status(JobDetail(job=row, headers=status.headers, backtrace=backtrace), status)


def _with_status(detail: JobDetail, status: JobStatus) -> JobDetail:
    failure = status.errors[-1] if status.errors and detail.job.state == "failed" else None
    return replace(
        detail,
        job=replace(detail.job, progress=status.progress),
        traceback=failure.traceback if failure else "",
        attempts=status.attempts,
        enqueued_at=status.enqueued_at,
        started_at=status.started_at,
        finished_at=status.finished_at,
    )
