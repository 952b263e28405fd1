"""A job's options for retries: how often, after which exceptions, and how much later."""

import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from jobpool.queue.errors import Duration, Fail, Retry, Snooze, seconds
from jobpool.queue.logger import app_logger

FIRST_RETRY, LONGEST_RETRY = 1.0, 600.0

ExceptionType = type[BaseException]
Backoff = Sequence[Duration] | Callable[[int], Duration]


@dataclass(frozen=True)
class RetryPolicy:
    """Decides whether a failed attempt is followed by another, and when."""

    retries: int = 0
    retry_on: tuple[ExceptionType, ...] = (BaseException,)
    backoff: Callable[[int], Duration] | None = None

    @classmethod
    def of(
        cls,
        retries: int | None,
        retry_on: ExceptionType | Iterable[ExceptionType] | None,
        backoff: Backoff | None,
    ) -> "RetryPolicy":
        """From the options of `@app.job`, checked."""
        if retries is None:
            if retry_on is not None or backoff is not None:
                raise TypeError("retry_on and backoff need retries=, which says how many there are")
            return cls()
        if type(retries) is not int or retries < 0:
            raise ValueError(f"retries must be a whole number from 0 up, not {retries!r}")
        return cls(retries, _exception_types(retry_on), _backoff_function(backoff))

    def delay_after(self, attempt: int, *errors: BaseException | None) -> float | None:
        """The seconds until the next attempt, or None if these errors end the job."""
        raised = [leaf for error in errors if error is not None for leaf in _leaves(error)]
        if attempt > self.retries or any(isinstance(each, Fail) for each in raised):
            return None
        if not any(isinstance(each, (Retry, *self.retry_on)) for each in (*errors, *raised)):
            return None
        for each in raised:
            if isinstance(each, Retry) and each.delay is not None:
                return each.delay
        if self.backoff:
            try:
                return seconds(self.backoff(attempt), "what backoff returns")
            except Exception:
                app_logger().exception("a backoff failed; using the default")
        return retry_delay(attempt - 1, random.random())


def retry_delay(tries: int, chance: float) -> float:
    """Doubling up to a cap, and spread over the upper half lest a crowd return as one."""
    return min(FIRST_RETRY * 2.0 ** min(tries, 30), LONGEST_RETRY) * (1 + chance) / 2


def snooze_in(error: BaseException) -> Snooze | None:
    """The longest Snooze, if nothing else was raised with it."""
    snoozes = [leaf for leaf in _leaves(error) if isinstance(leaf, Snooze)]
    only_those = len(snoozes) == len(_leaves(error))
    return max(snoozes, key=lambda snooze: snooze.delay) if only_those else None


def _leaves(error: BaseException) -> list[BaseException]:
    """An `asyncio.TaskGroup` wraps what its tasks raise."""
    if isinstance(error, BaseExceptionGroup):
        return [leaf for member in error.exceptions for leaf in _leaves(member)]
    return [error]


def _exception_types(retry_on: object) -> tuple[ExceptionType, ...]:
    if retry_on is None:
        return (BaseException,)
    kinds = tuple(retry_on) if isinstance(retry_on, tuple | list | set) else (retry_on,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise TypeError(f"retry_on takes exception classes, as in (OSError,), not {retry_on!r}")
    return kinds


def _backoff_function(backoff: Backoff | None) -> Callable[[int], Duration] | None:
    if backoff is None or callable(backoff):
        return backoff
    if not isinstance(backoff, Sequence) or not backoff:
        form = "a list of delays, as in [10, 60], or a function of the attempt"
        raise TypeError(f"backoff must be {form}, not {backoff!r}")
    delays = [seconds(delay, "each delay of backoff") for delay in backoff]
    return lambda attempt: delays[min(attempt, len(delays)) - 1]
