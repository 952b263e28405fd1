"""The housekeeper's task of keeping the names of its jobs' parameters in Redis."""

import contextlib
import time
from collections.abc import Callable, Iterable

from jobpool.pool.engine import Context, Engine, PeriodicTask
from jobpool.queue import parameters
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable

PERIOD, RETRY = 60.0, 1.0


def publishing(
    engines: Iterable[Engine], context: Context, home: Callable[[], Client | None]
) -> PeriodicTask:
    """It publishes them at the takeover, and again if Redis has lost them."""

    def keep_up() -> None:
        context.wait_for(lambda state: state.current)
        fields = parameters.encoded(job for engine in engines for job in engine.jobs().items())
        is_published = False
        while fields:
            with contextlib.suppress(RedisUnavailable):  # which the publisher reports
                if client := home():
                    if not (is_published and client.call("EXISTS", client.keys.parameters)):
                        parameters.publish(client, fields)
                    is_published = True
            time.sleep(PERIOD if is_published else RETRY)
        context.wait_for(lambda _: False)  # a task that returns is repeated

    return PeriodicTask("publishing jobs' parameters", keep_up)
