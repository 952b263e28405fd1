"""A namespace on a Redis server: how to reach it, and whether it will do."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from jobpool.config import ConfigError
from jobpool.config.paths import embedded_dir, embedded_socket
from jobpool.queue.compat import check_server
from jobpool.queue.connection import Argument, Connection
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.scripts import Script
from jobpool.queue.sentinel import Sentinels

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
    """Safe to share between threads, and to carry across a fork."""

    def __init__(self, url: str, namespace: str) -> None:
        self.url, self.namespace = url, namespace
        self.prefix = f"{namespace}:" if namespace else ""
        self._pool = connection_pool(url)
        self._spare: list[tuple[Connection, float]] = []  # each with the time of its last use
        self._pid = os.getpid()

    def connection(self) -> Connection:
        """A connection for the caller alone. It opens on first use, and again after a failure."""
        options = self._pool.connection_kwargs
        connection = self._pool.connection_class(**options)
        connection.socket_timeout = options["socket_timeout"]  # redis-py 5.0 drops a unix socket's
        return Connection(connection, self.url, self.prefix)

    def call(self, *command: Argument) -> Any:
        return self.borrow(Connection.call, *command)

    def run(self, script: Script, *arguments: Argument) -> Any:
        return self.borrow(Connection.run, script, *arguments)

    def borrow(self, use: Callable[..., T], *arguments: Any) -> T:
        """Call `use(link, *arguments)` with a connection that no other thread has meanwhile."""
        connection = self._take_connection()
        try:
            reply = use(connection, *arguments)
        except BaseException as error:
            connection.close()  # a timeout may have struck between a command and its reply
            if isinstance(error, RedisUnavailable):  # the cause is likely to have hit them all
                self._close_spare_connections()
            raise
        if len(self._spare) < SPARE_CONNECTIONS:
            self._spare.append((connection, time.monotonic()))
        else:
            connection.close()
        return reply

    def now(self) -> float:
        """Redis's clock, the only one that hosts share."""
        whole, micro = self.call("TIME")
        return int(whole) + int(micro) / 1e6

    def check(self, connection: Connection) -> list[str]:
        """Refuse a server that cannot keep the promises; return warnings about one that may not."""
        return check_server(connection, self.url)

    def _take_connection(self) -> Connection:
        """A spare connection, tested beforehand because a request cannot be repeated, or a new."""
        if self._pid != os.getpid():
            self._spare, self._pid = [], os.getpid()
        try:
            connection, last_used = self._spare.pop()
        except IndexError:
            return self.connection()
        connection.drop_if_stale()
        if time.monotonic() - last_used > IDLE:
            connection.drop_if_unanswered()
        return connection

    def _close_spare_connections(self) -> None:
        with contextlib.suppress(IndexError):  # other threads take from the list too
            while True:
                self._spare.pop()[0].close()


def known_queues(connection: Connection) -> set[str]:
    return {
        name.decode(errors="replace")
        for name in connection.call("SMEMBERS", f"{connection.prefix}queues")
    }
