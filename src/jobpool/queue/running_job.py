"""What a job, and the hooks around it, can know of the attempt that is running."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar, overload

from jobpool.queue.batches import Batch
from jobpool.queue.handle import in_thread

T = TypeVar("T")


class Checkpointer(Protocol):
    """What keeps the checkpoints of an attempt."""

    @property
    def cursor(self) -> Any: ...
    def checkpoint(self, value: Any) -> None: ...
    def defer_to(self, batch: Batch) -> None: ...


@dataclass(frozen=True, slots=True)
class RunningJob:
    """One attempt at a job, as `current_job()` and `around_job` hooks see it."""

    name: str
    queue: str
    id: str  # empty for a job from another producer
    args: list[Any]
    kwargs: dict[str, Any]
    attempt: int  # 1 at first, and one more with each retry
    last_attempt: bool = True  # no retry is left
    headers: dict[str, Any] = field(default_factory=dict)
    run: str = ""
    batch: Batch | None = None  # of which it is a member, and to which it may add others
    _checkpoints: Checkpointer | None = field(default=None, repr=False, compare=False)
    # Writes to the job's record, if it has one.
    _store_progress: Callable[[float], object] | None = field(
        default=None, repr=False, compare=False
    )
    # Has no further interrupt raised in this attempt, and returns the one that was, if any.
    _stop_interrupts: Callable[[], BaseException | None] = field(
        default=lambda: None, repr=False, compare=False
    )

    def progress(self, fraction: float) -> None:
        """Tell `handle.status()` how far the job has come, from 0 to 1."""
        if not 0 <= fraction <= 1:
            raise ValueError(f"progress is a number from 0 to 1, not {fraction!r}")
        if self._store_progress:
            self._store_progress(float(fraction))

    async def aprogress(self, fraction: float) -> None:
        await in_thread(self.progress, fraction)

    @property
    def cursor(self) -> Any:
        """The value of its last checkpoint, in this attempt or an earlier one; None at first."""
        return self._checkpoints.cursor if self._checkpoints else None

    def checkpoint(self, value: Any) -> None:
        """Store how far the job has come. If its worker is leaving, this raises `Shutdown`, and
        the job starts again in another with `value` as its cursor."""
        if not self._checkpoints:
            raise RuntimeError("this job has ended, and can make no checkpoint")
        self._checkpoints.checkpoint(value)

    async def acheckpoint(self, value: Any) -> None:
        await in_thread(self.checkpoint, value)


# Set by whatever runs jobs. It holds a function, so that a job that never asks pays for nothing.
current: ContextVar[Callable[[], RunningJob] | None] = ContextVar("jobpool.job", default=None)


@overload
def current_job() -> RunningJob: ...
@overload
def current_job(default: T, /) -> RunningJob | T: ...
def current_job(*default: object) -> object:
    """The job that this code runs in. Outside one it returns `default`, or raises RuntimeError."""
    if running := current.get():
        return running()
    if default:
        return default[0]
    raise RuntimeError(
        "no job is running here: the function was called directly, or in a thread of its own. "
        "Enqueue it, hand the job to the thread, or use current_job(None)"
    )
