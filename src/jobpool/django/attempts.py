"""A task as a job's function: it gets its context, and Django's signals are sent around it."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, task_backends
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from jobpool.django import results
from jobpool.pool.engine import JobCancelled, JobTimeout, Shutdown
from jobpool.queue import payload
from jobpool.queue.app import App
from jobpool.queue.errors import JobFailed, RedisUnavailable
from jobpool.queue.failure import Failure
from jobpool.queue.retry_policy import snooze_in
from jobpool.queue.running_job import RunningJob, current_job
from jobpool.queue.status import read_status


def job_function(task: Task, app: App) -> Callable[..., Any]:
    """It has no annotations of the task's, as Django's arguments are plain JSON."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        attempt = Attempt(task, current_job(), app)
        try:
            with attempt.interruptible():
                attempt.started()
                value = _storable(task.func(*attempt.context, *args, **kwargs))
        except BaseException as error:
            attempt.raised(error)
            raise
        attempt.returned(value)
        return value

    # Receivers may use the ORM, so they are called in the job's thread for that.
    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        attempt = Attempt(task, current_job(), app)
        try:
            with attempt.interruptible():
                await sync_to_async(attempt.started)()
                value = _storable(await task.func(*attempt.context, *args, **kwargs))
        except BaseException as error:
            await sync_to_async(attempt.raised)(error)
            raise
        await sync_to_async(attempt.returned)(value)
        return value

    return asynchronous if inspect.iscoroutinefunction(task.func) else plain


class Attempt:
    """Sends `task_started`, and `task_finished` unless another attempt is to follow.

    A receiver's exception is logged. It must neither fail a task nor have it run again.
    """

    def __init__(self, task: Task, job: RunningJob, app: App) -> None:
        self._task, self._job, self._app = task, job, app
        self._interrupt: BaseException | None = None

    @property
    def context(self) -> list[TaskContext]:
        return [TaskContext(task_result=self._result)] if self._task.takes_context else []

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        """Raise this block's interrupt even if it was swallowed, and allow none after it.

        The job's outcome is then the one that `task_finished` tells of.
        """
        try:
            yield
        except asyncio.CancelledError as cancelled:  # as an async job is interrupted
            cause = self._job._stop_interrupts() or cancelled
            raise cause.with_traceback(cancelled.__traceback__) from None
        finally:
            self._interrupt = self._job._stop_interrupts()
        if self._interrupt:
            raise self._interrupt

    def started(self) -> None:
        task_started.send_robust(self._sender, task_result=self._result)

    def returned(self, value: Any) -> None:
        self._finish(status=TaskResultStatus.SUCCESSFUL, _return_value=value)

    def raised(self, error: BaseException) -> None:
        """Call it while the exception is being handled: receivers look at `sys.exc_info()`."""
        if isinstance(self._interrupt, JobCancelled):
            error = self._interrupt
        if self._is_final(error):
            self._result.errors.append(results.as_error(Failure.of(error, in_full=True)))
            self._finish(status=TaskResultStatus.FAILED)

    def killed(self, failure: Failure) -> None:
        try:
            raise JobFailed(**failure.in_short())
        except JobFailed:
            self._finish(status=TaskResultStatus.FAILED)

    def _finish(self, **changes: Any) -> None:
        results.update(self._result, finished_at=timezone.now(), **changes)
        task_finished.send_robust(self._sender, task_result=self._result)

    def _is_final(self, error: BaseException) -> bool:
        interrupt = self._interrupt
        if interrupt and not isinstance(interrupt, JobTimeout):
            return not isinstance(interrupt, Shutdown)
        if not interrupt and snooze_in(error):
            return False
        policy = self._app.jobs[self._job.name].retry_policy
        return policy.delay_after(self._job.attempt, error, interrupt) is None

    @property
    def _sender(self) -> type:
        return type(task_backends[self._result.backend])

    @cached_property
    def _result(self) -> TaskResult:
        """Another producer's job has no record, and an outage is no reason to fail the task."""
        task, job = self._task, self._job
        with contextlib.suppress(RedisUnavailable):
            if record := read_status(self._app.client(), job.run):
                return results.from_record(task, record)
        task = results.with_headers(task, job.queue, job.headers)
        result, now = results.new_result(task, job.run, job.args, job.kwargs), timezone.now()
        results.update(result, started_at=now, last_attempted_at=now)
        results.update(result, status=TaskResultStatus.RUNNING, worker_ids=[""] * job.attempt)
        return result


def _storable(value: Any) -> Any:
    """Checked here, or `task_finished` would tell of a success that cannot be stored."""
    value = normalize_json(value)
    payload.check(value, "the task's result")
    payload.encode({"value": value}, "the task's result")
    return value
