"""The monitor's part inside a running pool: chores of the housekeeper, and signal 29."""

import threading

from jobpool.monitor import tables
from jobpool.monitor.memory import Meter
from jobpool.monitor.stats import StatsCollector
from jobpool.monitor.status import status_of
from jobpool.pool.engine import PeriodicTask
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.housekeeper.deadlock import ending_waits_for_results
from jobpool.pool.log import log
from jobpool.pool.manager.manager import Manager


def serving_http(context: Context) -> None:
    if listener := context.generation.http:
        from jobpool.monitor.http import Server  # Prometheus's client is for pools that use it

        Server(context, listener).serve()
        context.generation.close_http()
    threading.Event().wait()  # a chore that returns is repeated


def inform(manager: Manager) -> None:
    """In the manager, which must not wait: so with the last survey, and little time for memory."""
    try:
        status = status_of(manager.commands.description(), manager.board, Meter(budget=0.1))
        for line in filter(None, tables.as_text(status)):
            log.info("%s", line)
        manager.generation.application.run_hooks("on_info", status)
    except Exception:
        log.exception("reporting the status failed")


SERVICES: list[PeriodicTask] = [
    StatsCollector().surveying_the_queues,
    serving_http,
    ending_waits_for_results,
]
