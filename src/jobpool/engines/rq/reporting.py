"""What telemetry is told of an RQ job."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from rq.exceptions import DeserializationError

from jobpool.integrations import telemetry
from jobpool.integrations.logging import amending
from jobpool.integrations.observed_job import ObservedJob
from jobpool.pool.engine import Worker


def name_of(job: Any) -> str:
    """This unpickles the job."""
    try:
        return str(job.func_name)
    except DeserializationError:
        return "unreadable"


def as_observed(job: Any) -> ObservedJob:
    return ObservedJob(name_of(job), job.origin, job.id, _headers(job))


def of_dead_horse(job: Any, worker: Worker) -> ObservedJob:
    """With the name that the horse has shown, as unpickling may be what killed it."""
    name, _ = worker.record.running or ("", "")
    return ObservedJob(name or "unreadable", job.origin, job.id, _headers(job))


@contextlib.contextmanager
def failure(
    job: Any, error: BaseException, rq_log: logging.Logger, *, final: bool
) -> Iterator[None]:
    """Surround RQ's `handle_exception`, whose line has the traceback only as text."""
    observed = as_observed(job)
    telemetry.note_failure(observed, error, final=final)
    with amending(rq_log, observed, error, telemetry.failure_line(observed, error)):
        yield


def _headers(job: Any) -> dict[str, Any]:
    return job.meta if isinstance(job.meta, dict) else {}
