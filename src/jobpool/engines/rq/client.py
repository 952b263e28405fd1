"""The client through which RQ's own requests go: it times out, never repeats, and is fenced.

RQ allows a silent server seven minutes, and redis-py repeats a transaction whose reply was lost,
which queues a retry twice. Jobs keep the app's client, on which they may block for long.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import redis
from redis import RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from jobpool.queue.client import LIMITS
from jobpool.queue.connection import CHUNK, Argument, send_large

T = TypeVar("T")

# Sent whole each time: a NOSCRIPT would let the transaction behind it pass.
FENCE = " ".join(
    line.strip()
    for line in (Path(__file__).with_name("lua") / "fence.lua").read_text().splitlines()
    if not line.lstrip().startswith("--")
)
MULTI = b"*1\r\n$5\r\nMULTI\r\n"
LONE_WRITES = ("HSET", "ZADD", "PERSIST")  # what RQ writes of a job outside a transaction

Condition = Callable[[], tuple[Argument, ...]]  # gives the arguments of fence.lua


class Fenced(RedisError):
    """A transaction was refused, as its sender no longer has the claim or the lock."""


class NoRetry(Retry):
    """Sends each request once, and remembers the last error: RQ swallows some."""

    last_error: Exception | None = None  # on the class, since each connection copies its Retry

    def call_with_retry(self, do: Callable[[], T], *_: Any, **__: Any) -> T:
        with _noting_errors():
            return do()


class NotingPool(redis.ConnectionPool):
    """Remembers an error in opening or testing a connection, which no Retry sees."""

    def get_connection(self, *more: Any, **named: Any) -> Any:
        with _noting_errors():
            return super().get_connection(*more, **named)


@contextmanager
def _noting_errors() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        NoRetry.last_error = error
        raise


class Fence:
    """Has Redis refuse a write that the network delivers after its sender has moved on.

    A WATCH and a script travel ahead of each transaction, at the cost of no round trip. If the
    condition no longer holds, the script touches the watched key, and so the EXEC fails.
    """

    def __init__(self) -> None:
        self.condition: Condition | None = None

    @contextmanager
    def requiring(self, condition: Condition) -> Iterator[None]:
        self.condition = condition
        try:
            yield
        finally:
            self.condition = None


def own_client(apps_client: Any, fence: Fence) -> Any:
    """A copy of the app's client, with connections of its own."""
    theirs = apps_client.connection_pool

    class Connection(theirs.connection_class):  # type: ignore[misc,name-defined]
        """Fences transactions, and takes a slow link for no outage."""

        def send_packed_command(self, command: Any, check_health: bool = True) -> None:
            packed, condition = b"".join(command), fence.condition
            if not (condition and packed.startswith(MULTI)):
                return self._send(packed, check_health)
            key, *arguments = condition()
            check = self.pack_commands([("WATCH", key), ("EVAL", FENCE, 1, key, *arguments)])
            try:
                self._send(b"".join([*check, packed]), check_health)
                self.read_response()
                if not self.read_response():
                    raise Fenced("another process has taken over this work")
            except BaseException:
                self.disconnect()  # the transaction's replies are still to come
                raise

        def _send(self, packed: bytes, check_health: bool) -> None:
            send = super().send_packed_command
            if len(packed) <= CHUNK:
                send([packed], check_health)
            else:
                send_large(self, send, packed)

    def execute_command(*command: Any, **options: Any) -> Any:
        if fence.condition and command[0] in LONE_WRITES:
            return client.pipeline().execute_command(*command, **options).execute()[0]
        return type(client).execute_command(client, *command, **options)

    options = theirs.connection_kwargs | LIMITS | {"retry": NoRetry(NoBackoff(), 0)}
    client = copy.copy(apps_client)
    client.connection_pool, client.connection = NotingPool(Connection, **options), None
    client.execute_command = execute_command
    return client
