"""The Redis client for RQ's own bookkeeping, in place of the one that the app configured.

RQ allows a silent server seven minutes, and redis-py repeats a transaction whose reply was lost,
which queues a retry twice. Jobs keep the app's client, on which they may block for long.
"""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from jobpool.queue.client import LIMITS

T = TypeVar("T")

CHUNK = 1 << 16


class NoRetry(Retry):
    """Sends each request once, and remembers the last error: RQ swallows some."""

    last_error: Exception | None = None  # on the class, since each connection copies its Retry

    def call_with_retry(self, do: Callable[[], T], *_: Any, **__: Any) -> T:
        try:
            return do()
        except (redis.RedisError, OSError) as error:
            NoRetry.last_error = error
            raise


def use_own_client(rq_worker: Any) -> None:
    """Give a worker and its queues a copy of their client that notices silence within seconds."""
    theirs = rq_worker.connection.connection_pool

    class Connection(theirs.connection_class):  # type: ignore[misc,name-defined]
        def send_packed_command(self, command: Any, check_health: bool = True) -> None:
            """In chunks, since a socket's timeout is for a whole send, however well it flows."""
            views = [memoryview(part) for part in command]
            chunks = [view[at : at + CHUNK] for view in views for at in range(0, len(view), CHUNK)]
            super().send_packed_command(chunks, check_health)

    options = theirs.connection_kwargs | LIMITS | {"retry": NoRetry(NoBackoff(), 0)}
    rq_worker.connection = client = copy.copy(rq_worker.connection)
    client.connection_pool, client.connection = redis.ConnectionPool(Connection, **options), None
    for queue in rq_worker.queues:
        queue.connection = client
    theirs.disconnect(inuse_connections=False)
