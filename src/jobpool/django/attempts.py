"""A task as a job's function: it gets its context, and Django's signals are sent around it."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.tasks import Task, TaskContext, TaskResult, TaskResultStatus, task_backends
from django.tasks.signals import task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json

from jobpool.django import results
from jobpool.pool.engine import Interrupt, JobTimeout, Shutdown
from jobpool.queue import payload
from jobpool.queue.app import App
from jobpool.queue.errors import JobFailed, RedisUnavailable
from jobpool.queue.failure import Failure
from jobpool.queue.retry_policy import snooze_in
from jobpool.queue.running_job import RunningJob, current_job
from jobpool.queue.status import read_status


def job_function(task: Task, app: App) -> Callable[..., Any]:
    """It has no annotations of the task's, as Django's arguments are plain JSON."""

    def start() -> Attempt:
        attempt = Attempt(task, current_job(), app)
        attempt.started()
        return attempt

    def plain(*args: Any, **kwargs: Any) -> Any:
        attempt = start()
        try:
            value = _storable(task.func(*attempt.context, *args, **kwargs))
        except BaseException as error:
            attempt.raised(error)
            raise
        attempt.returned(value)
        return value

    # Receivers may use the ORM, so they are called in the job's thread for that.
    async def asynchronous(*args: Any, **kwargs: Any) -> Any:
        attempt = await sync_to_async(start)()
        try:
            with _raising_the_interrupt():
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
        self._job, self._app = job, app
        self._result = self._read_result(task)
        self.context = [TaskContext(task_result=self._result)] if task.takes_context else []
        self._sender = type(task_backends[self._result.backend])

    def started(self) -> None:
        task_started.send_robust(self._sender, task_result=self._result)

    def returned(self, value: Any) -> None:
        self._finish(status=TaskResultStatus.SUCCESSFUL, _return_value=value)

    def raised(self, error: BaseException) -> None:
        """Call it while the exception is being handled: receivers look at `sys.exc_info()`."""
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
        if isinstance(error, Interrupt) and not isinstance(error, JobTimeout):
            return not isinstance(error, Shutdown)
        policy = self._app.jobs[self._job.name].retry_policy
        return not snooze_in(error) and policy.delay_after(self._job.attempt, error) is None

    def _read_result(self, task: Task) -> TaskResult:
        """Another producer's job has no record, and an outage is no reason to fail the task."""
        job = self._job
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


@contextlib.contextmanager
def _raising_the_interrupt() -> Iterator[None]:
    """An async job is interrupted by a cancellation, whose message is the interrupt."""
    try:
        yield
    except asyncio.CancelledError as cancelled:
        if cancelled.args and isinstance(cause := cancelled.args[0], Interrupt):
            raise cause.with_traceback(cancelled.__traceback__) from None
        raise
