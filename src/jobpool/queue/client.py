"""A namespace on a Redis server: how to reach it, from a URL to a connection."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from jobpool.config import ConfigError
from jobpool.config.paths import embedded_dir, embedded_socket
from jobpool.queue.connection import Argument, Connection, pairs
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.keys import Keys
from jobpool.queue.scripts import Script

SENTINEL_TIMEOUT = 1.0


class Sentinels:
    """What a SentinelConnectionPool asks. It keeps no connection, so threads and forks share it."""

    def __init__(self, addresses: Sequence[tuple[str, int]], options: dict[str, Any]) -> None:
        self._addresses = list(addresses)
        timeouts = dict.fromkeys(("socket_timeout", "socket_connect_timeout"), SENTINEL_TIMEOUT)
        self._options = options | timeouts

    def discover_master(self, service: str) -> tuple[str, int]:
        addresses, errors = self._addresses, []
        for turn, address in enumerate(addresses):
            try:
                master = self._ask(address, service)
            except redis.RedisError as error:
                errors.append(error)
            else:
                self._addresses = addresses[turn:] + addresses[:turn]  # it is asked first next time
                return master
        for refusal in errors:
            if isinstance(refusal, redis.AuthenticationError):
                advice = "its password goes in the URL's query, as sentinel_password"
                raise redis.AuthenticationError(f"a Sentinel refuses us ({advice}): {refusal}")
        causes = "; ".join(map(str, errors))
        raise redis.ConnectionError(f"no Sentinel names a master: {causes}") from errors[-1]

    def _ask(self, address: tuple[str, int], service: str) -> tuple[str, int]:
        options: dict[str, Any] = dict(self._options, host=address[0], port=address[1])
        connection = options.pop("connection_class", redis.Connection)(**options)
        try:
            connection.send_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
            reply = connection.read_response()
        finally:
            connection.disconnect()
        if not reply:
            raise redis.ResponseError(f"{address[0]}:{address[1]} knows no service {service!r}")
        return reply[0].decode(), int(reply[1])


T = TypeVar("T")

TIMEOUT = 5.0
SHORTEST_TIMEOUT, LONGEST_TIMEOUT = 0.5, 3600.0  # to which a URL's own are held
SPARE_CONNECTIONS = 32
IDLE = 0.5  # seconds after which a load balancer may have dropped a connection without notice
LIMITS: dict[str, Any] = {"socket_timeout": TIMEOUT, "socket_connect_timeout": TIMEOUT}
# Whatever a URL asks for on other clients' behalf, replies are bytes in RESP2 and nothing is
# retried: a command that is sent again may enqueue a job twice.
WIRE: dict[str, Any] = {
    "protocol": 2,
    "decode_responses": False,
    "retry": Retry(NoBackoff(), 0),
    "retry_on_timeout": False,
    "retry_on_error": [],
    "health_check_interval": 0,
}
OPTIONS_OF_POOLS = ("max_connections", "timeout")


def connection_pool(url: str) -> redis.ConnectionPool:
    """redis-py's pool for any form that the `redis` setting takes."""
    if directory := embedded_dir(url):
        url = f"unix://{quote(str(embedded_socket(directory)))}"
    try:
        if urlsplit(url).scheme.endswith("+sentinel"):
            pool = _sentinel_pool(url)
        else:
            pool = redis.ConnectionPool(**_options(url))
        # This refuses an unknown option, and opens nothing.
        pool.connection_class(**pool.connection_kwargs)
    except (ValueError, TypeError, redis.RedisError) as error:
        raise ConfigError(f"{url} is not a Redis URL that can be used: {error}") from None
    return pool


def _options(url: str) -> dict[str, Any]:
    options = {
        name: value for name, value in parse_url(url).items() if name not in OPTIONS_OF_POOLS
    }
    if url.startswith("rediss:"):
        # redis-py 5 would accept any host's certificate.
        options.setdefault("ssl_check_hostname", options.get("ssl_cert_reqs") != "none")
    for name in LIMITS.keys() & options.keys():
        options[name] = min(max(SHORTEST_TIMEOUT, options[name]), LONGEST_TIMEOUT)
    return LIMITS | options | WIRE


def _sentinel_pool(url: str) -> redis.ConnectionPool:
    parts = urlsplit(url)
    scheme = parts.scheme.removesuffix("+sentinel")
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, db = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError(f"write {parts.scheme}://host:port,host:port/service/db")
    options = _options(f"{scheme}://{credentials}{at}/{db}?{parts.query}")
    login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinels = Sentinels(
        [(str(address.hostname), address.port or 26379) for address in addresses],
        options | login | {"db": 0},
    )
    options.pop("connection_class", None)
    return redis.SentinelConnectionPool(service, sentinels, ssl=scheme == "rediss", **options)


class Client:
    """Connections to one namespace. It is safe to share between threads, and across a fork."""

    tested_after = IDLE

    def __init__(self, url: str, namespace: str) -> None:
        self.url, self.namespace = url, namespace
        self.keys = Keys(f"{namespace}:" if namespace else "")
        self._pool = connection_pool(url)
        self._spare: list[tuple[Connection, float]] = []  # each with the time of its last use
        self._pid = os.getpid()

    def connection(self) -> Connection:
        """A connection for the caller alone."""
        options = self._pool.connection_kwargs
        connection = self._pool.connection_class(**options)
        connection.socket_timeout = options["socket_timeout"]  # redis-py 5.0 drops a unix socket's
        return Connection(connection, self.url, self.keys)

    def call(self, *command: Argument) -> Any:
        return self.borrow(Connection.call, *command)

    def attempt(self, *command: Argument) -> Any:
        return self.borrow(Connection.attempt, *command)

    def run(self, script: Script, *arguments: Argument) -> Any:
        return self.borrow(Connection.run, script, *arguments)

    def borrow(self, use: Callable[..., T], *arguments: Any) -> T:
        """Call `use(connection, *arguments)` on a connection that no other thread is using."""
        connection = self._take_connection()
        try:
            reply = use(connection, *arguments)
        except BaseException as error:
            self.give_up(connection, error)
            raise
        self.put_back(connection)
        return reply

    def take_if_ready(self) -> Connection | None:
        """A spare connection that is open and needs no test, so that its first use cannot block."""
        if not (spare := self._take_spare()):
            return None
        connection, last_used = spare
        if connection.is_open and time.monotonic() - last_used <= IDLE:
            return connection
        self._spare.append(spare)
        return None

    def put_back(self, connection: Connection) -> None:
        if len(self._spare) < SPARE_CONNECTIONS:
            self._spare.append((connection, time.monotonic()))
        else:
            connection.close()

    def give_up(self, connection: Connection, cause: BaseException) -> None:
        connection.close()  # a timeout may have come between a command and its reply
        if isinstance(cause, RedisUnavailable):  # which is likely to have hit them all
            self._close_spare_connections()

    def hash(self, key: str) -> dict[bytes, bytes]:
        return dict(pairs(self.call("HGETALL", key)))

    def now(self) -> float:
        """Redis's clock, the only one that hosts share."""
        whole, micro = self.call("TIME")
        return int(whole) + int(micro) / 1e6

    def _take_connection(self) -> Connection:
        """A spare connection, tested beforehand because a request cannot be repeated, or a new."""
        if not (spare := self._take_spare()):
            return self.connection()
        connection, last_used = spare
        if time.monotonic() - last_used > self.tested_after:
            connection.drop_if_unanswered()
        return connection

    def _take_spare(self) -> tuple[Connection, float] | None:
        if self._pid != os.getpid():
            self._spare, self._pid = [], os.getpid()
        try:
            spare = self._spare.pop()
        except IndexError:
            return None
        spare[0].drop_if_stale()
        return spare

    def _close_spare_connections(self) -> None:
        with contextlib.suppress(IndexError):  # other threads take from the list too
            while True:
                self._spare.pop()[0].close()
