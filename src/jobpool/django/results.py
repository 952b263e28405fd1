"""A job's record as Django's `TaskResult`."""

from datetime import datetime
from typing import Any

from django.conf import settings
from django.tasks import DEFAULT_TASK_BACKEND_ALIAS, Task, TaskResult, TaskResultStatus
from django.tasks.base import TaskError

from jobpool.django.task import as_enqueued
from jobpool.queue.failure import Failure
from jobpool.queue.status import JobStatus

HEADER = "django"
STATUSES = {
    "scheduled": TaskResultStatus.READY,
    "waiting": TaskResultStatus.READY,
    "running": TaskResultStatus.RUNNING,
    "succeeded": TaskResultStatus.SUCCESSFUL,
    "failed": TaskResultStatus.FAILED,
    "cancelled": TaskResultStatus.FAILED,
}
CANCELLED = Failure("JobCancelled", "the job was cancelled", [], "jobpool.JobCancelled")


def headers_for(task: Task) -> dict[str, Any]:
    """What `task.using` has set that a record has no place for."""
    header = {}
    if task.backend != DEFAULT_TASK_BACKEND_ALIAS:
        header["backend"] = task.backend
    if task.run_after:
        header["run_after"] = task.run_after.isoformat()
    return {HEADER: header} if header else {}


def with_headers(task: Task, queue: str, headers: dict[str, Any]) -> Task:
    header = headers.get(HEADER, {})
    return as_enqueued(
        task,
        queue_name=queue,
        backend=header.get("backend", DEFAULT_TASK_BACKEND_ALIAS),
        run_after=datetime.fromisoformat(header["run_after"]) if "run_after" in header else None,
    )


def new_result(task: Task, id: str, args: Any, kwargs: Any) -> TaskResult:
    """Raises TypeError for arguments that Django does not take."""
    times = dict.fromkeys(("enqueued_at", "started_at", "last_attempted_at", "finished_at"))
    return TaskResult(
        task=task,
        id=id,
        status=TaskResultStatus.READY,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
        **times,
    )


def from_record(task: Task, record: JobStatus) -> TaskResult:
    """Without the return value, which is stored apart."""
    task = with_headers(task, record.queue, record.headers)
    result, failures = new_result(task, record.run, record.args, record.kwargs), record.errors
    if record.state == "cancelled" and not any(
        failure.exception == CANCELLED.exception for failure in failures
    ):
        failures.append(CANCELLED)
    update(
        result,
        status=STATUSES[record.state],
        enqueued_at=_as_django_has_it(record.enqueued_at),
        started_at=_as_django_has_it(record.started_at),
        last_attempted_at=_as_django_has_it(record.last_attempted_at),
        finished_at=_as_django_has_it(record.finished_at),
        errors=[as_error(failure) for failure in failures],
        worker_ids=[attempt.worker for attempt in record.attempts],
    )
    return result


def as_error(failure: Failure) -> TaskError:
    """Django wants an exception's class even for a failure with none, such as a worker's death."""
    return TaskError(
        exception_class_path=failure.exception_path or "jobpool.JobFailed",
        traceback=failure.traceback or f"{failure.exception}: {failure.error}\n",
    )


def update(result: TaskResult, **changes: Any) -> None:
    """A result is frozen for all but its back end."""
    for name, value in changes.items():
        object.__setattr__(result, name, value)


def _as_django_has_it(time: datetime | None) -> datetime | None:
    if time and not settings.USE_TZ:
        return time.astimezone().replace(tzinfo=None)  # Django has set the process's zone
    return time
