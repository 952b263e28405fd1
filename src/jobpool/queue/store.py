"""A namespace on a Redis server: how to reach it, and whether it will do."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from jobpool.config import ConfigError, redact
from jobpool.config.places import embedded_dir, embedded_socket
from jobpool.queue.errors import RedisUnusable
from jobpool.queue.link import Argument, Link
from jobpool.queue.scripts import Script

T = TypeVar("T")

TIMEOUT = 5.0
OLDEST_REDIS = (6, 2)
SPARE_LINKS = 32
LIMITS: dict[str, Any] = {
    "socket_timeout": TIMEOUT,
    "socket_connect_timeout": TIMEOUT,
    "retry": Retry(NoBackoff(), 0),
}
# Replies are read as bytes in RESP2, whatever the URL asks for on other clients' behalf.
WIRE: dict[str, Any] = {"protocol": 2, "decode_responses": False, "retry_on_timeout": False}


def connection_pool(url: str) -> redis.ConnectionPool:
    """redis-py's pool for any form that the `redis` setting takes."""
    if directory := embedded_dir(url):
        path = str(embedded_socket(directory))
        options: dict[str, Any] = {
            "connection_class": redis.UnixDomainSocketConnection,
            "path": path,
        }
        return redis.ConnectionPool(**LIMITS | options | WIRE)
    try:
        if urlsplit(url).scheme.endswith("+sentinel"):
            return _sentinel_pool(url)
        return redis.ConnectionPool(**LIMITS | dict(parse_url(url)) | WIRE)
    except ValueError as error:
        raise ConfigError(redact(f"{url} is not a Redis URL: {error}")) from None


def _sentinel_pool(url: str) -> redis.ConnectionPool:
    parts = urlsplit(url)
    credentials, at, hosts = parts.netloc.rpartition("@")
    service, _, db = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError("write redis+sentinel://host:port,host:port/service/db")
    options = dict(parse_url(f"redis://{credentials}{at}master/{db}?{parts.query}"))
    del options["host"]
    asking = LIMITS | {"socket_timeout": 1.0, "socket_connect_timeout": 1.0, "protocol": 2}
    for name in ("username", "password"):
        asking[name] = options.pop(f"sentinel_{name}", None)
    addresses = [urlsplit(f"//{host}") for host in hosts.split(",")]
    sentinel = redis.Sentinel([(str(a.hostname), a.port or 26379) for a in addresses], 0, asking)
    return redis.SentinelConnectionPool(service, sentinel, **LIMITS | options | WIRE)


class Store:
    """Safe to share between threads, and to carry across a fork."""

    def __init__(self, url: str, namespace: str) -> None:
        self.url, self.namespace = url, namespace
        self.prefix = f"{namespace}:" if namespace else ""
        self._pool = connection_pool(url)
        self._spare: list[Link] = []
        self._pid = os.getpid()

    def link(self) -> Link:
        """A connection for the caller alone. It opens on first use, and again after a failure."""
        connection = self._pool.connection_class(**self._pool.connection_kwargs)
        return Link(connection, self.url, self.prefix)

    def call(self, *command: Argument) -> Any:
        return self.borrow(Link.call, *command)

    def run(self, script: Script, *arguments: Argument) -> Any:
        return self.borrow(Link.run, script, *arguments)

    def borrow(self, use: Callable[..., T], *arguments: Any) -> T:
        """Call `use(link, *arguments)` with a connection that no other thread has meanwhile."""
        if self._pid != os.getpid():
            self._spare, self._pid = [], os.getpid()
        try:
            link = self._spare.pop()
            link.drop_if_stale()
        except IndexError:
            link = self.link()
        try:
            reply = use(link, *arguments)
        except BaseException:
            link.close()  # a timeout may have struck between a command and its reply
            raise
        if len(self._spare) < SPARE_LINKS:
            self._spare.append(link)
        else:
            link.close()
        return reply

    def now(self) -> float:
        """Redis's clock, the only one that hosts share."""
        whole, micro = self.call("TIME")
        return int(whole) + int(micro) / 1e6

    def check(self, link: Link) -> list[str]:
        """Refuse a server that cannot keep the promises; return warnings about one that may not."""
        info = _info(link)
        version = info.get("redis_version")
        where = redact(f"Redis at {self.url}")
        if version and tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
            raise RedisUnusable(f"{where} is version {version}; jobpool needs 6.2 or later")
        if info.get("cluster_enabled") == "1":
            raise RedisUnusable(f"{where} is in cluster mode; use a single server or Sentinel")
        policy = info.get("maxmemory_policy", "noeviction")
        if policy.startswith("allkeys"):
            return [f"{where} may evict jobs (maxmemory-policy {policy}); set it to noeviction"]
        return []


def known_queues(link: Link) -> set[str]:
    return {name.decode(errors="replace") for name in link.call("SMEMBERS", f"{link.prefix}queues")}


def _info(link: Link) -> dict[str, str]:
    link.send(("INFO",))
    reply = link.read(refusable=True)  # ACLs often withhold INFO, and jobs run without it
    lines = reply.decode(errors="replace").splitlines() if isinstance(reply, bytes) else []
    return {name: value for name, _, value in (line.partition(":") for line in lines)}
