"""Keeping the names of a pool's jobs' parameters in Redis."""

import time
from collections.abc import Iterable

from jobpool.pool.engine import Engine
from jobpool.queue import parameters
from jobpool.queue.client import Client

CHECK_EVERY = 60.0


class ParameterNames:
    """Publishes them once, and again if Redis has lost them."""

    def __init__(self, engines: Iterable[Engine]) -> None:
        self._engines = engines
        self._checked_at: float | None = None

    def keep_up(self, client: Client) -> None:
        if self._checked_at and time.monotonic() < self._checked_at + CHECK_EVERY:
            return
        if not (self._checked_at and client.call("EXISTS", client.keys.parameters)):
            jobs = (job for engine in self._engines for job in engine.jobs().items())
            parameters.publish(client, parameters.encoded(jobs))
        self._checked_at = time.monotonic()
