"""The exceptions that applications raise and catch."""

from collections.abc import Sequence
from datetime import timedelta

from jobpool.store import StoreUnavailable, StoreUnusable

Duration = float | timedelta
LONGEST_DURATION = 100 * 365 * 86400


def seconds(duration: Duration, name: str) -> float:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be seconds or a timedelta, not {duration!r}")
    if not 0 <= value <= LONGEST_DURATION:
        raise ValueError(f"{name} must be between 0 and 100 years, not {duration!r}")
    # Whole seconds stay whole: node-resque finds a record by its bytes, and writes 60.0 as 60.
    return int(value) if value == int(value) else float(value)


class RedisUnavailable(StoreUnavailable):
    """Redis could not be reached, or refused a command."""


class RedisUnusable(RedisUnavailable, StoreUnusable):
    """A refusal that waiting will not mend: a wrong password, an old server, cluster mode."""


class BadPayload(TypeError, ValueError):
    """Arguments that cannot travel as JSON unchanged, or a stored job that cannot be read."""


class BatchError(ValueError):
    """A batch has refused a job, or could not be opened or closed."""


class Retry(Exception):
    """Raised by a job to use one of its retries, after `delay` in place of the usual backoff."""

    delay: float | None = None  # also for a subclass with an __init__ of its own

    def __init__(self, delay: Duration | None = None) -> None:
        super().__init__("the job asked for a retry")
        self.delay = None if delay is None else seconds(delay, "delay")

    def __reduce__(self) -> tuple[object, ...]:
        """Its `args` are the message, which pickle would pass as the delay."""
        return type(self), (self.delay,), vars(self)


class Fail(Exception):
    """Raised by a job to fail for good, whatever retries are left."""


class Snooze(Exception):
    """Raised by a job to run again after `delay`, which uses none of its retries.

    With `hold_limit`, no other job with its limit and key starts meanwhile, as a 429 asks.
    """

    hold_limit = False  # also for a subclass with an __init__ of its own

    def __init__(self, delay: Duration, *, hold_limit: bool = False) -> None:
        self.delay, self.hold_limit = seconds(delay, "delay"), hold_limit
        super().__init__(self.delay)


class JobFailed(Exception):
    """Raised by `handle.result()` with what ended the job."""

    def __init__(self, exception: str, error: str, backtrace: Sequence[str] = ()) -> None:
        super().__init__(exception, error, backtrace)
        self.exception, self.error, self.backtrace = exception, error, backtrace

    def __str__(self) -> str:
        return f"{self.exception}: {self.error}"
