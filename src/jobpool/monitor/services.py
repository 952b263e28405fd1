"""The monitor's part inside a running pool: tasks of the housekeeper, and signal 29."""

from collections.abc import Mapping

import msgspec

from jobpool.monitor import tables
from jobpool.monitor.memory import Meter
from jobpool.monitor.publisher import Publisher
from jobpool.monitor.report import Reporter
from jobpool.monitor.stats import StatsCollector
from jobpool.monitor.status import status_of
from jobpool.monitor.stores import StoreLinks
from jobpool.pool.control import Description, StatsSummary
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.generation import Generation
from jobpool.pool.housekeeper.figures import Collector
from jobpool.pool.log import log
from jobpool.queue.client import Client
from jobpool.queue.shared_client import shared_client
from jobpool.store import Stats


def services(
    generation: Generation, context: Context, client: Client | None, release: str, *, version: str
) -> list[PeriodicTask]:
    """`client` is where the pool publishes itself, if that is known."""
    client = client and shared_client(client.url, client.namespace)
    figures = Collector(generation.board, context)

    def serve_http() -> None:
        if generation.http:
            from jobpool.monitor.http import Server  # Prometheus's client is for pools that use it

            Server(generation, context, generation.http, figures).serve()
            generation.close_http()
        context.wait_for(lambda _: False)  # a task that returns is repeated

    reporter = Reporter(generation, context, release, version)
    publisher = Publisher(generation, context, figures, reporter, client)
    links = StoreLinks(context, lambda: publisher.client)

    def on_stats(stats: Mapping[str, Stats], summary: StatsSummary) -> None:
        publisher.on_stats(stats, summary)
        links.on_stats(stats)

    collect = StatsCollector(generation, context, on_stats).collect
    has_stores = generation.application.engines.keys() - {"native"}
    return [
        PeriodicTask("reading the queues", collect),
        publisher.task(),
        *([links.task()] if has_stores else []),
        PeriodicTask("serving http", serve_http),
    ]


def show_status(generation: Generation, description: Description) -> None:
    """Log the status. The manager must not wait, so it has little time to measure memory."""
    try:
        status = status_of(description, generation.board, Meter(budget=0.1))
        for line in filter(None, tables.as_text(status)):
            log.info("%s", line)
        generation.application.run_hooks("on_info", msgspec.to_builtins(status))
    except Exception:
        log.exception("reporting the status failed")
