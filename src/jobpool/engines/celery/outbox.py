"""Having Celery make a task's messages without sending them, so that a script of ours can."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import kombu
import redis
from celery import Celery
from kombu.exceptions import OperationalError
from kombu.utils.json import dumps

from jobpool.config import redact
from jobpool.engines.celery.events import IMPATIENT
from jobpool.queue.beat import Push
from jobpool.queue.errors import RedisUnavailable

T = TypeVar("T")


class Outbox:
    """A producer that routes and serializes as any other, but keeps what it would push."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._producer: kombu.Producer | None = None
        self._pushes: list[Push] = []

    def collect(self, send: Callable[[kombu.Producer], T]) -> tuple[T, list[Push]]:
        """Raises RedisUnavailable if `send` has failed for want of the broker or result store."""
        self._pushes = []
        try:
            self._producer = self._producer or self._connect()
            return send(self._producer), self._pushes
        except Exception as error:
            if not any(isinstance(e, OperationalError | redis.RedisError) for e in _causes(error)):
                raise
            if self._producer:
                self._producer.connection.collect()
                self._producer = None
            raise RedisUnavailable(redact(str(error))) from None

    def _connect(self) -> kombu.Producer:
        channel = self._app.connection_for_write(transport_options=IMPATIENT).channel()

        def keep(queue: str, message: dict[str, Any], **_: object) -> None:
            key = channel._q_for_pri(queue, channel._get_message_priority(message, reverse=False))
            self._pushes.append((channel.global_keyprefix + key, dumps(message)))

        channel._put = keep
        return _NeverRetries(channel, auto_declare=False)


class _NeverRetries(kombu.Producer):
    """A retry would go through a new channel, which pushes for real."""

    def publish(self, *arguments: Any, **options: Any) -> Any:
        return super().publish(*arguments, **options | {"retry": False})


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
