"""What the fleet interface takes and returns. Times are in UTC, and durations in seconds.

A `ref` or a `cursor` is text that fits in a URL and needs no state, so it may be kept between
requests. It says where something was, and stays safe to use after the lists have changed.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from jobpool.queue.status import AttemptStatus, State

T = TypeVar("T")

Reason = Literal["paused", "unserved", "limit", "busy", "stalled", "unknown"]


class Why(Struct, frozen=True):
    """Why jobs wait."""

    reason: Reason
    text: str


class Queue(Struct, frozen=True):
    """One queue of one engine."""

    name: str
    engine: str
    waiting: int  # with those that wait for a limit
    oldest: float | None  # how long the first job has waited, if it has a timestamp
    paused: bool
    served_by: tuple[str, ...]  # pools, as `host:pid`
    workers: int  # of those pools, that take from it
    why: Why | None  # None while it is empty
    ref: str  # for `clear_queue`: the jobs that wait in it now


class Pauses(Struct, frozen=True):
    """What `pause` has set, each with its beginning."""

    everywhere: datetime | None
    queues: dict[str, datetime]


class Counts(Struct, frozen=True):
    """Jobs by state, over all engines."""

    waiting: int
    scheduled: int
    running: int
    failed: int
    problems: tuple[str, ...]  # one for each engine's store that could not be read


class Filter(Struct, frozen=True, kw_only=True):
    """Which jobs or failures. Each must fit all the fields that are given."""

    engine: str | None = None
    queue: str | None = None
    job: str | None = None  # a name, or a glob
    id: str | None = None  # a job's id or run, or a failure's id
    grep: str | None = None  # text in the arguments
    text: str | None = None  # text in the name, id, arguments or error, in any case
    exception: str | None = None
    since: datetime | None = None  # when it failed, or else became due
    test: "Callable[[JobRow], bool] | None" = None  # your own; `failure_groups` takes none

    def __post_init__(self) -> None:
        if self.since and not self.since.tzinfo:
            raise ValueError("since needs a time zone, as datetime.now(UTC) has")


class JobRow(Struct, frozen=True, kw_only=True):
    """A job in a listing."""

    id: str  # as `handle.id`; for another producer's job, a digest
    run: str
    name: str
    state: State
    engine: str
    queue: str
    args: list[Any]  # as JSON has them
    kwargs: dict[str, Any]
    description: str | None = None  # the producer's text of arguments that are not JSON
    size: int = 0  # bytes
    at: datetime | None = None  # when it is or was due, was claimed, or ended
    tries: int = 0  # attempts that have failed
    why: str | None = None  # it waits
    worker: str | None = None
    progress: float | None = None
    exception: str | None = None
    error: str | None = None
    failure_id: str | None = None  # the id that `jobpool failed list` prints
    failed_at: str | None = None  # as its record has it, perhaps in a zone that is ambiguous
    retried_at: str | None = None  # Resque's dashboard retries a failure and keeps it
    ref: str = ""


class JobDetail(Struct, frozen=True, kw_only=True):
    """All that Redis has of one job. Only a job with a record has its times and attempts."""

    job: JobRow
    headers: dict[str, Any] = {}
    payload: str = ""  # as it is stored
    backtrace: list[str] = []  # of a failed job, innermost first
    traceback: str = ""  # as Python prints it, where that is kept
    attempts: list[AttemptStatus] = []
    enqueued_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None


class Page(Struct, Generic[T], frozen=True):
    """What one bounded step has found. It may be empty although more follow."""

    items: list[T]
    looked: int  # at so many, in this step and those before it
    total: int | None  # that there are to look at, if that is known
    cursor: str | None  # continues from here; None at the end


class FailureGroup(Struct, frozen=True):
    """The failures of one job with one exception, among those that a step has looked at."""

    job: str
    exception: str
    engine: str
    count: int
    first_seen: datetime | None
    last_seen: datetime | None
    error: str  # the latest one's
    latest: str  # its ref
    ref: str  # these very failures, and none that came later


class Changed(Struct, frozen=True):
    """What came of an action on several jobs."""

    done: int = 0
    gone: int = 0  # they had ended or moved on, or somebody else was quicker
    left: dict[str, int] = {}  # by the reason why they could not be changed


class Schedule(Struct, frozen=True):
    """A job on a calendar."""

    name: str  # what `run_schedule` takes
    job: str
    engine: str
    queue: str
    cron: str  # the expression, or the words of Celery's beat
    zone: str
    last: datetime | None
    next: datetime | None
