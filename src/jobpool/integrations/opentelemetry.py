"""OpenTelemetry: a span for each job, in the trace that `queue/tracing.py` put in its headers."""

import contextlib
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from jobpool.integrations.observed_job import ObservedJob

PROVIDERS = {
    "opentelemetry.trace": "get_tracer_provider",
    "opentelemetry._logs": "get_logger_provider",
    "opentelemetry.logs": "get_logger_provider",
    "opentelemetry.metrics": "get_meter_provider",
}


def is_set_up() -> bool:
    """Many libraries import the API, which does nothing until the app gives it a provider."""
    return bool(_providers())


@contextlib.contextmanager
def around_job(job: ObservedJob) -> Iterator[None]:
    trace, context = import_module("opentelemetry.trace"), import_module("opentelemetry.context")
    carrier = {name: value for name, value in job.headers.items() if isinstance(value, str)}
    attributes = {
        "messaging.system": "jobpool",
        "messaging.operation.type": "process",
        "messaging.destination.name": job.queue,
        "messaging.message.id": job.id,
    }
    token = context.attach(import_module("opentelemetry.propagate").extract(carrier))
    try:
        with trace.get_tracer("jobpool").start_as_current_span(
            job.name, kind=trace.SpanKind.CONSUMER, attributes=attributes, record_exception=False
        ):
            yield
    finally:
        context.detach(token)


def note_failure(error: BaseException, *, final: bool) -> None:
    trace = import_module("opentelemetry.trace")
    span = trace.get_current_span()
    span.record_exception(error)
    span.set_attribute("error.type", type(error).__name__)
    span.set_status(trace.StatusCode.ERROR)


def flush(timeout: float) -> None:
    for provider in _providers():
        provider.force_flush(int(timeout * 1000))


def _providers() -> list[Any]:
    loaded = [getattr(sys.modules.get(name), getter, None) for name, getter in PROVIDERS.items()]
    providers = dict.fromkeys(get() for get in loaded if get)
    return [provider for provider in providers if hasattr(provider, "force_flush")]
