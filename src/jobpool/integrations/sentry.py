"""Sentry: a scope for each job, and one event when it fails for good."""

import asyncio
import contextlib
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

from jobpool.integrations.observed_job import REPORTED, ObservedJob

# A failure waits for its event, or the next job's crash or the SDK's short queue could lose it.
SEND_TIMEOUT = 0.5


def is_set_up() -> bool:
    sdk = sys.modules.get("sentry_sdk")
    return bool(sdk and hasattr(sdk, "isolation_scope") and sdk.get_client().transport)


def empty_inherited_queue() -> None:
    """Or a fork would send its parent's events again, and wait for one that was on its way."""
    if is_set_up():
        transport = sys.modules["sentry_sdk"].get_client().transport
        worker = getattr(transport, "_worker", None)
        kind: Any = sys.modules["sentry_sdk.worker"].BackgroundWorker
        if isinstance(worker, kind):
            transport._worker = kind(transport.options["transport_queue_size"])


@contextlib.contextmanager
def around_job(job: ObservedJob) -> Iterator[None]:
    sdk = sys.modules["sentry_sdk"]
    with sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_new_propagation_context()
        scope.set_tags({name: value for name, value in job.fields.items() if value})
        sdk.get_current_scope().set_transaction_name(job.name, source="task")
        yield


def note_failure(error: BaseException, *, final: bool) -> None:
    """An attempt that is retried makes no event, as with Sentry's own integrations for queues."""
    sdk = sys.modules["sentry_sdk"]
    drop_events_from_our_lines()
    if final:
        mechanism = {"type": "jobpool", "handled": False}
        event, hint = sdk.utils.event_from_exception(error, mechanism=mechanism)
        sdk.capture_event(event, hint=hint)  # its RQ integration then finds it seen already
        if not asyncio._get_running_loop():  # which other jobs may share
            sdk.flush(SEND_TIMEOUT)


def flush(timeout: float) -> None:
    sys.modules["sentry_sdk"].flush(timeout)


@cache
def drop_events_from_our_lines() -> None:
    def unless_reported(event: Any, hint: Any) -> Any:
        return None if hasattr((hint or {}).get("log_record"), REPORTED) else event

    sys.modules["sentry_sdk.scope"].add_global_event_processor(unless_reported)
