"""A job as telemetry sees it, whichever engine runs it."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from jobpool.queue.running_job import current_job

JOB_FIELDS = ("job", "job_id", "queue")
# An attribute of the log records that report failures, which Sentry is told of in another way.
REPORTED = "_jobpool_reported"


class ObservedJob(NamedTuple):
    """What names a job in events, spans and log lines. Its arguments stay out of them."""

    name: str
    queue: str
    id: str = ""
    headers: Mapping[str, Any] = {}

    @property
    def fields(self) -> dict[str, str]:
        return dict(zip(JOB_FIELDS, (self.name, self.id, self.queue), strict=True))

    def with_id(self, line: str) -> str:
        return f"{line} (id {self.id:.200})" if self.id else line


observed: ContextVar[ObservedJob | None] = ContextVar("jobpool.observed", default=None)


def current() -> ObservedJob | None:
    """The native engine sets `observed` only for Sentry and OpenTelemetry, to save the time."""
    if job := current_job(None):
        return ObservedJob(job.name, job.queue, job.id, job.headers)
    return observed.get()
