"""The monitor's part inside a running pool: tasks of the housekeeper, and signal 29."""

import msgspec

from jobpool.monitor import tables
from jobpool.monitor.memory import Meter
from jobpool.monitor.stats import StatsCollector
from jobpool.monitor.status import status_of
from jobpool.pool.control import Description
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.generation import Generation
from jobpool.pool.log import log


def services(generation: Generation, context: Context) -> list[PeriodicTask]:
    def serve_http() -> None:
        if generation.http:
            from jobpool.monitor.http import Server  # Prometheus's client is for pools that use it

            Server(generation, context, generation.http).serve()
            generation.close_http()
        context.wait_for(lambda _: False)  # a task that returns is repeated

    collect = StatsCollector(generation, context).collect
    return [PeriodicTask("reading the queues", collect), PeriodicTask("serving http", serve_http)]


def show_status(generation: Generation, description: Description) -> None:
    """Log the status. The manager must not wait, so it has little time to measure memory."""
    try:
        status = status_of(description, generation.board, Meter(budget=0.1))
        for line in filter(None, tables.as_text(status)):
            log.info("%s", line)
        generation.application.run_hooks("on_info", msgspec.to_builtins(status))
    except Exception:
        log.exception("reporting the status failed")
