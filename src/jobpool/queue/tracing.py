"""Putting the producer's OpenTelemetry trace into a job's headers, for its span to continue."""

import sys
from importlib import import_module

API = "opentelemetry.trace"


def trace_headers() -> dict[str, str]:
    """There are none outside a span, so that the job's payload stays as it is."""
    headers: dict[str, str] = {}
    if (trace := sys.modules.get(API)) and trace.get_current_span().get_span_context().is_valid:
        import_module("opentelemetry.propagate").inject(headers)
    return headers
