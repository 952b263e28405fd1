"""Sentry and OpenTelemetry are told what their own integrations for Celery would not see."""

import contextlib
import logging
import sys
from collections.abc import Iterator

from jobpool.integrations import opentelemetry, sentry
from jobpool.integrations.observed_job import REPORTED, ObservedJob

REQUEST_LOGGER = logging.getLogger("celery.worker.request")


def needs_our_spans() -> bool:
    return opentelemetry.is_set_up() and "opentelemetry.instrumentation.celery" not in sys.modules


def report_failure(task: ObservedJob, error: BaseException) -> None:
    """Of a final failure that the task's own code has not raised."""
    if sentry.is_set_up():
        with sentry.around_job(task):
            sentry.note_failure(error, final=True)


@contextlib.contextmanager
def reported_by_us() -> Iterator[None]:
    """Keep Sentry from making further events of what Celery logs in this block."""

    def mark(record: logging.LogRecord) -> bool:
        setattr(record, REPORTED, True)
        return True

    if sentry.is_set_up():
        sentry.drop_events_from_our_lines()
    REQUEST_LOGGER.addFilter(mark)
    try:
        yield
    finally:
        REQUEST_LOGGER.removeFilter(mark)
