"""A task's time limits. The hard one is the pool's own timeout; the soft one is raised here."""

import contextlib
import signal
import time
from collections.abc import Iterator

from celery.exceptions import SoftTimeLimitExceeded
from celery.worker.request import Request

from jobpool.pool.engine import Attempt, Worker


def limits_of(request: Request, worker: Worker) -> tuple[float | None, float | None]:
    """Hard and soft: the message's, else the task's, else for the hard one the group's."""
    hard, soft = request.time_limits
    task = request.task
    return hard or task.time_limit or worker.settings.timeout, soft or task.soft_time_limit


@contextlib.contextmanager
def soft_limit(request: Request, worker: Worker, attempt: Attempt, limit: float) -> Iterator[None]:
    """A process has one alarm, which this borrows from the hard limit until the soft one is due."""

    def return_alarm() -> None:
        left = attempt.deadline and max(attempt.deadline - time.monotonic(), 1e-4)
        worker.jobs.alarm_in(0 if attempt.interrupt else left)

    def on_alarm(*_: object) -> None:
        return_alarm()
        request.on_timeout(True, limit)
        raise SoftTimeLimitExceeded

    if not attempt.deadline or attempt.started + limit < attempt.deadline:
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        yield
    finally:
        return_alarm()
