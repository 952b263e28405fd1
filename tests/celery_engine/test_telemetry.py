"""Sentry and OpenTelemetry see each task once."""

import os
import signal

import pytest

from support import until

pytestmark = pytest.mark.full

SENTRY = """
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration

class Notes(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            errors = event.get("exception", {}).get("values", [{}])
            note("event", errors[-1].get("type", "a log line"))

@signals.celeryd_init.connect
def set_up(**_):
    integrations = [LoggingIntegration(event_level=40)]
    sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Notes, integrations=integrations)

@app.task(time_limit=0.1)
def slow():
    time.sleep(20)
"""
OPENTELEMETRY = """
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

class Notes(SpanProcessor):
    def on_end(self, span):
        if span.kind is trace.SpanKind.CONSUMER:
            note("span", [span.name, span.status.is_ok])

@signals.worker_process_init.connect
def set_up(**_):
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(Notes())
    if os.environ.get("INSTRUMENT"):
        from opentelemetry.instrumentation.celery import CeleryInstrumentor
        CeleryInstrumentor().instrument()
"""


def test_sentry_gets_one_event_for_each_failure(project):
    project.tasks(SENTRY)
    project.start()
    project.client("add.delay(1, 1), fail.delay('no'), slow.delay(), hold.delay('a')")
    os.kill(project.await_event("start")["pid"], signal.SIGKILL)
    until(lambda: len(project.failures()) == 3)
    assert project.values("event") == ["ValueError", "TimeLimitExceeded", "WorkerLostError"]


@pytest.mark.parametrize("prefix", ["", "run/"], ids=["ours", "the instrumentor's"])
def test_one_span_for_each_task(project, installed, prefix):
    if prefix:
        project.env |= installed("opentelemetry-instrumentation-celery") | {"INSTRUMENT": "1"}
    project.tasks(OPENTELEMETRY)
    project.client("add.delay(1, 1), fail.delay('no')")
    project.run("--burst")
    assert project.values("span") == [[f"{prefix}tasks.add", True], [f"{prefix}tasks.fail", False]]
