"""Django's `Task`, with the options of a job."""

from dataclasses import dataclass, fields
from typing import Any

from django.tasks import base

from jobpool.queue.errors import Duration
from jobpool.queue.limit import Limit
from jobpool.queue.retry_policy import Backoff, ExceptionType


@dataclass(frozen=True, slots=True, kw_only=True)
class Task(base.Task):
    """What `@task` makes for this back end. From Django 6.1 on it takes these keywords."""

    retries: int | None = None
    retry_on: ExceptionType | tuple[ExceptionType, ...] | None = None
    backoff: Backoff | None = None
    timeout: Duration | None = None
    keep_result: Duration | None = None
    limit: Limit | None = None


def job_options(task: base.Task) -> dict[str, Any]:
    """Those that are stated. Another back end's task has none."""
    stated = {name: getattr(task, name) for name in _OPTIONS if isinstance(task, Task)}
    return {name: value for name, value in stated.items() if value is not None}


def as_enqueued(task: base.Task, **changes: Any) -> base.Task:
    """As `task.using`, without its checks: a job outlives the settings that allowed it."""
    copy = object.__new__(type(task))
    for field in fields(task):
        object.__setattr__(copy, field.name, changes.get(field.name, getattr(task, field.name)))
    return copy


_OPTIONS = {field.name for field in fields(Task)} - {field.name for field in fields(base.Task)}
