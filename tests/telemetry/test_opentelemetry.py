import signal

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import until
from support.shop import OTHER_RQS, shops

TRACE, PARENT = "ab" * 16, "cd" * 8
JOBS = """
    @app.job
    def traced():
        with trace.get_tracer("shop").start_as_current_span("inner"):
            record("traced")
"""
SLOW = ["native", "max_jobs", "unpreloaded", "rq-simple", "custom", *OTHER_RQS]


def spans(collector, name):
    requests = map(ExportTraceServiceRequest.FromString, collector.bodies)
    scopes = [s for request in requests for r in request.resource_spans for s in r.scope_spans]
    return [span for scope in scopes for span in scope.spans if span.name == name]


@pytest.mark.matrix
@shops("fork_per_job", "rq", slow=SLOW)
def test_every_span_arrives_in_its_producers_trace(shop, site, collector, recipe):
    shop.app(recipe("OpenTelemetry"), JOBS)
    for _ in range(10):
        shop.enqueue("traced", headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})
    failed = shop.enqueue("fail", "no stock")
    pool = site.start()
    shop.settle()
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0

    jobs, inner = spans(collector, "jobs.traced"), spans(collector, "inner")
    assert [(job.trace_id.hex(), job.parent_span_id.hex()) for job in jobs] == [
        (TRACE, PARENT)
    ] * 10
    assert sorted(span.parent_span_id for span in inner) == sorted(job.span_id for job in jobs)
    [failure] = spans(collector, "jobs.fail")
    assert failure.status.code == failure.status.STATUS_CODE_ERROR
    assert [event.name for event in failure.events] == ["exception"]
    assert not failure.parent_span_id
    assert failed in [attribute.value.string_value for attribute in failure.attributes]


@pytest.mark.full
def test_a_producer_needs_no_set_up_and_a_swap_loses_nothing(shop, site, collector, recipe):
    shop.app(recipe("OpenTelemetry"), JOBS)
    site.python("""
        with jobs.trace.get_tracer("web").start_as_current_span("request"):
            jobs.traced.enqueue()
        jobs.note.enqueue()
    """)
    assert ["headers" in job["jobpool"] for job in site.waiting()] == [True, False]
    site.start()
    site.await_event("note")
    site.run("swap")
    [job], [request] = until(lambda: spans(collector, "jobs.traced")), spans(collector, "request")
    assert (job.trace_id, job.parent_span_id) == (request.trace_id, request.span_id)


@pytest.mark.full
def test_a_silent_collector_does_not_hold_up_a_stop(shop, site, silent_collector, recipe):
    shop.app(recipe("OpenTelemetry"))
    shop.configure("shutdown_timeout: 600")
    pool = site.start(env={"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    shop.settle()
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert "did not answer" in site.log()
