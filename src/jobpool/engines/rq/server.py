"""One group's RQ worker, with its server and its queues."""

import inspect
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from redis import RedisError
from rq.scheduler import RQScheduler

from jobpool.config import QueueList, redact
from jobpool.engines.rq.claims import Claims
from jobpool.engines.rq.client import Fence, own_client
from jobpool.engines.rq.worker_factory import WorkerFactory
from jobpool.queue.compat import check_server
from jobpool.queue.connection import is_lasting
from jobpool.queue.errors import RedisUnavailable, RedisUnusable

AWAY = (RedisError, RedisUnavailable)
RETRY = 0.2
SCHEDULER_LEASE = 10


@contextmanager
def as_unavailable() -> Iterator[None]:
    """Give redis-py's errors the classes that the pool knows."""
    try:
        yield
    except RedisError as error:
        kind = RedisUnusable if is_lasting(error) else RedisUnavailable
        raise kind(redact(str(error))) from None


def unless_away(method: Callable[..., object], *more: Any, **named: Any) -> None:
    """For bookkeeping that can miss a turn. In RQ an outage there ends the worker."""
    with suppress(*AWAY):
        method(*more, **named)


class Server:
    """An RQ worker and its Redis. The housekeeper builds one too, to learn server and classes."""

    def __init__(self, factory: WorkerFactory, queue_list: QueueList) -> None:
        self.factory, self.queue_list = factory, queue_list
        self.follows_globs = factory.follows_globs(queue_list)
        self.fence, self._last_round = Fence(), 0.0
        with as_unavailable():
            self.rq_worker = factory.build(queue_list)
            self.apps_client, self.claims = self.rq_worker.connection, Claims(self.rq_worker)
            client = own_client(self.apps_client, self.fence)
            for user in (self.rq_worker, *self.rq_worker.queues):
                user.connection = client
            self.apps_client.connection_pool.disconnect(inuse_connections=False)
            self.rq_worker.get_redis_server_version()  # RQ would ask between a pop and its job
            self.warnings = check_server(self.claims.connection)

    def reconnect(self) -> None:
        """After an error: other connections may be silent too, or lead to a former master."""
        for client in (self.rq_worker.connection, self.apps_client):
            client.connection_pool.disconnect(inuse_connections=False)
        self.claims.connection.close()

    def queue(self, name: str) -> Any:
        worker = self.rq_worker
        shared = {key: getattr(worker, key) for key in ("connection", "job_class", "serializer")}
        return worker.queue_class(name, **shared)

    def queue_names(self) -> list[str]:
        if self.follows_globs:
            return self.queue_list.expand(self.claims.known_queues())
        return list(self.rq_worker.queue_names())

    def enqueue_due(self) -> bool:
        """A round of RQ's scheduler. False if some jobs are due under another scheduler's lock.

        The lock is held for the round alone, so no death or swap leaves it with an orphan.
        """
        if not self.factory.options.scheduler:
            return True
        counts = self.claims.counts(self.queue_names())
        rounds = [self._schedule(name) for name, each in counts.items() if each.overdue]
        return all(rounds)

    def _schedule(self, queue: str) -> bool:
        worker = self.rq_worker
        key = RQScheduler.get_locking_key(queue)
        token, began = str(secrets.randbits(48)), time.monotonic()  # RQ 1 reads a number
        # A round that outlasts its lock is refused, so the lock allows for the last one's time.
        lock = worker.connection.lock(key, timeout=max(SCHEDULER_LEASE, 2 * self._last_round))
        if not lock.acquire(blocking=False, token=token):
            return False
        try:
            known = inspect.signature(RQScheduler).parameters
            names = [name for name in ("serializer", "job_class", "queue_class") if name in known]
            classes: dict[str, Any] = {name: getattr(worker, name) for name in names}
            scheduler = RQScheduler([queue], worker.connection, **classes)
            scheduler._connection = worker.connection  # its own copy would lose Sentinel
            scheduler.prepare_registries([queue])
            with self.fence.requiring(lambda: (f"{key}:fence:{token}", key, token)):
                scheduler.enqueue_scheduled_jobs()
        finally:
            self._last_round = time.monotonic() - began
            lock.release()
        return True
