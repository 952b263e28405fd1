"""An idle worker's wait for a job. It takes nothing, so it may be broken off at any moment."""

import time
from collections.abc import Sequence

from jobpool.engines.rq.claims import Claims
from jobpool.pool.worker.slots import IDLE_TURN
from jobpool.pool.worker.worker import Worker
from jobpool.queue.client import TIMEOUT
from jobpool.queue.connection import Connection
from jobpool.queue.errors import RedisUnavailable

MOST_WATCHED = 16
LOOK = 10.0  # each look ends after this, so that a connection that has gone silent shows
POLL = 0.03


class Watch:
    def __init__(self, worker: Worker, claims: Claims) -> None:
        self._worker, self._claims = worker, claims
        self._connections: dict[str, Connection] = {}
        self._looking_since: dict[str, float] = {}

    def wait(self, queue_keys: Sequence[str], longest: float) -> None:
        """One worker of a group watches, and the rest queue behind it, or a job would wake all."""
        if not self._worker.await_lock(IDLE_TURN, LOOK):  # RQ's worker must beat for itself
            return
        try:
            self._keep_only(queue_keys[:MOST_WATCHED])
            self._look(longest if len(queue_keys) <= MOST_WATCHED else POLL)
        except RedisUnavailable:
            self._keep_only([])
            raise
        finally:
            self._worker.slots.locks.release(IDLE_TURN)

    def _look(self, longest: float) -> None:
        for key in self._connections.keys() - self._looking_since.keys():
            self._connections[key].drop_if_stale()
            self._connections[key].send(("BLMOVE", key, key, "LEFT", "LEFT", LOOK))
            self._looking_since[key] = time.monotonic()
        keys = {connection.fileno(): key for key, connection in self._connections.items()}
        for descriptor in self._worker.wait(longest, list(keys)):
            self._connections[keys[descriptor]].read()
            del self._looking_since[keys[descriptor]]
        if any(time.monotonic() > at + LOOK + TIMEOUT for at in self._looking_since.values()):
            raise RedisUnavailable(f"Redis at {self._claims.address} does not answer")

    def _keep_only(self, keys: Sequence[str]) -> None:
        for key in self._connections.keys() - keys:
            self._connections.pop(key).close()
            self._looking_since.pop(key, None)
        for key in keys - self._connections.keys():
            self._connections[key] = self._claims.new_connection()
