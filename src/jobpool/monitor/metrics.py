"""A status and the scoreboard's counts, in Prometheus's format."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector

from jobpool.integrations import prometheus
from jobpool.monitor.status import Status
from jobpool.pool.log import Outage
from jobpool.pool.processes import printable
from jobpool.pool.scoreboard import by_group
from jobpool.pool.worker_state import BUCKETS, Ending, Row, State
from jobpool.store import Figures

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Samples = Mapping[Any, float | None]  # by a tuple of label values

_app_outage = Outage("reading the app's metrics")


def render(status: Status, rows: Sequence[Row], by_name: Mapping[str, Figures]) -> bytes:
    registry = CollectorRegistry()
    registry.register(
        _Snapshot(
            [*_of_pool(status), *_of_groups(status), *_of_jobs(rows), *_of_job_names(by_name)]
        )
    )
    return generate_latest(registry) + _of_app()


def _of_app() -> bytes:
    """A file that cannot be read must not cost the pool its own metrics."""
    registry = CollectorRegistry()
    try:
        registry.register(_Snapshot(prometheus.collect()))
    except Exception as error:
        _app_outage.began(error)
    else:
        _app_outage.ended()
    return generate_latest(registry)


class _Snapshot(Collector):
    """Metrics that are computed already."""

    def __init__(self, metrics: Iterable[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterable[Metric]:
        return self._metrics


def _of_pool(status: Status) -> Iterator[Metric]:
    for name, meaning, value in (
        ("healthy", "1 if /health passes.", status.healthy),
        ("paused", "1 if the pool is paused.", status.paused),
        ("delayed_jobs", "Jobs that are not due yet.", status.delayed),
        ("failed_jobs", "Jobs in the failed list.", status.failed),
        ("memory_bytes", "Memory of the whole pool.", status.memory.used),
        ("memory_saved_bytes", "Memory saved by sharing.", status.memory.saved),
    ):
        yield _family(name, meaning, (), {(): value})

    labels, queues = ("engine", "queue"), {(q.engine, q.name): q for q in status.queues}
    lengths = {key: queue.waiting for key, queue in queues.items()}
    ages = {key: queue.oldest if queue.waiting else 0 for key, queue in queues.items()}
    yield _family("queue_length", "Jobs that wait.", labels, lengths)
    limited = {key: queue.limited for key, queue in queues.items()}
    yield _family("queue_limited", "Jobs that a limit holds back.", labels, limited)
    yield _family("queue_oldest_seconds", "How long the first job has waited.", labels, ages)


def _of_groups(status: Status) -> Iterator[Metric]:
    groups = {(group.name,): group for group in status.groups}
    states = Counter({(*name, state.name.lower()): 0 for name in groups for state in State})
    memory: Counter[tuple[str, ...]] = Counter()
    for worker in status.workers:
        states[worker.group, "draining" if worker.draining else worker.state] += 1
        memory[worker.group,] += worker.memory or 0
    wanted = {name: group.wanted for name, group in groups.items()}
    deaths = {name: group.deaths for name, group in groups.items()}
    yield _family("workers", "Workers by state.", ("group", "state"), states)
    yield _family("workers_wanted", "Workers that there should be.", ("group",), wanted)
    yield _family("worker_memory_bytes", "Private memory of the workers.", ("group",), memory)
    yield _family("respawns_total", "Workers that died unasked.", ("group",), deaths)


def _of_jobs(rows: Sequence[Row]) -> Iterator[Metric]:
    groups = by_group(rows)
    endings: Samples = {
        (name, ending.name.lower()): sum(row.endings[ending] for row in own)
        for name, own in groups.items()
        for ending in Ending
    }
    yield _family("jobs_total", "Jobs by outcome.", ("group", "outcome"), endings)

    bounds = [*map(str, BUCKETS), "+Inf"]
    for kind, meaning in (("run", "How long jobs ran."), ("wait", "How long jobs waited.")):
        histogram = HistogramMetricFamily(f"jobpool_job_{kind}_seconds", meaning, labels=["group"])
        for name, own in groups.items():
            counts = map(sum, zip(*(getattr(row, f"{kind}_counts") for row in own), strict=True))
            total = sum(getattr(row, f"{kind}_total") for row in own)
            histogram.add_metric([name], list(zip(bounds, accumulate(counts), strict=True)), total)
        yield histogram


def _of_job_names(by_name: Mapping[str, Figures]) -> Iterator[Metric]:
    """The label is not `job`, which Prometheus keeps for the target of a scrape."""
    by_label, labels = defaultdict[str, Figures](Figures), ["job_name"]
    for name, figures in by_name.items():
        by_label[printable(name)] += figures  # two names may be spelt out alike
    attempts = {(name,): figures.attempts for name, figures in by_label.items()}
    failures = {(name,): figures.failures for name, figures in by_label.items()}
    yield _family("attempts_total", "Attempts that have ended.", labels, attempts)
    yield _family("attempt_failures_total", "Attempts that have failed.", labels, failures)

    run = SummaryMetricFamily("jobpool_attempt_run_seconds", "Time spent running.", labels=labels)
    wait = SummaryMetricFamily("jobpool_attempt_wait_seconds", "Time in a queue.", labels=labels)
    for name, figures in by_label.items():
        run.add_metric([name], figures.attempts, figures.run_seconds)
        wait.add_metric([name], figures.waits, figures.wait_seconds)
    yield from (run, wait)


def _family(name: str, meaning: str, labels: Sequence[str], samples: Samples) -> Metric:
    """What is unknown, as while Redis is away, is left out: a 0 would be a lie."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"jobpool_{name}", meaning, labels=labels)
    for values, value in samples.items():
        if value is not None:
            family.add_metric([printable(text) for text in values], value)
    return family
