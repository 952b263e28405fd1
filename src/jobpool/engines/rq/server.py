"""One group's RQ worker, with its server and its queues."""

import copy
import inspect
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import redis
from redis import RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq.scheduler import RQScheduler

from jobpool.config import QueueList, redact
from jobpool.engines.rq.claims import Claims
from jobpool.engines.rq.worker_factory import WorkerFactory
from jobpool.queue.client import LIMITS
from jobpool.queue.compat import check_server
from jobpool.queue.connection import CHUNK, is_lasting, send_large
from jobpool.queue.errors import RedisUnavailable, RedisUnusable

T = TypeVar("T")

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
        with as_unavailable():
            self.rq_worker = factory.build(queue_list)
            self.apps_client, self.claims = self.rq_worker.connection, Claims(self.rq_worker)
            use_own_client(self.rq_worker)
            self.rq_worker.get_redis_server_version()  # RQ would ask between a pop and its job
            self.warnings = check_server(self.claims.connection)

    def reconnect(self) -> None:
        """After an error: other connections may be silent too, or lead to a former master."""
        self.rq_worker.connection.connection_pool.disconnect(inuse_connections=False)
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
        lock = worker.connection.lock(key, timeout=SCHEDULER_LEASE)
        if not lock.acquire(blocking=False, token=str(secrets.randbits(48))):  # RQ 1 reads a number
            return False
        try:
            known = inspect.signature(RQScheduler).parameters
            names = [name for name in ("serializer", "job_class", "queue_class") if name in known]
            classes: dict[str, Any] = {name: getattr(worker, name) for name in names}
            scheduler = RQScheduler([queue], worker.connection, **classes)
            scheduler._connection = worker.connection  # its own copy would lose Sentinel
            scheduler.prepare_registries([queue])
            scheduler.enqueue_scheduled_jobs()
        finally:
            lock.release()
        return True


class NoRetry(Retry):
    """Sends each request once, and remembers the last error: RQ swallows some."""

    last_error: Exception | None = None  # on the class, since each connection copies its Retry

    def call_with_retry(self, do: Callable[[], T], *_: Any, **__: Any) -> T:
        try:
            return do()
        except (RedisError, OSError) as error:
            NoRetry.last_error = error
            raise


def use_own_client(rq_worker: Any) -> None:
    """Give a worker and its queues a copy of their client that notices silence within seconds.

    RQ allows a silent server seven minutes, and redis-py repeats a transaction whose reply was
    lost, which queues a retry twice. Jobs keep the app's client, on which they may block for long.
    """
    theirs = rq_worker.connection.connection_pool

    class Connection(theirs.connection_class):  # type: ignore[misc,name-defined]
        """Takes a slow link for no outage."""

        def send_packed_command(self, command: Any, check_health: bool = True) -> None:
            send = super().send_packed_command
            if sum(map(len, command)) <= CHUNK:
                send(command, check_health)
            else:
                send_large(self, send, b"".join(command))

    options = theirs.connection_kwargs | LIMITS | {"retry": NoRetry(NoBackoff(), 0)}
    rq_worker.connection = client = copy.copy(rq_worker.connection)
    client.connection_pool, client.connection = redis.ConnectionPool(Connection, **options), None
    for queue in rq_worker.queues:
        queue.connection = client
    theirs.disconnect(inuse_connections=False)
