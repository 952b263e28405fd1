"""The app's broker settings, as our URL, namespace and list names."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from celery import Celery
from kombu import Connection
from kombu.transport.redis import Channel

from jobpool.config import ConfigError, redact
from jobpool.queue.celery import FIRST, NAMESPACE
from jobpool.queue.client import Client
from jobpool.queue.keys import SUFFIX

TRANSPORTS = ("redis", "rediss", "sentinel")
VERIFICATION = {ssl.CERT_NONE: "none", ssl.CERT_OPTIONAL: "optional", ssl.CERT_REQUIRED: "required"}
STRATEGIES = ("round_robin", "priority", "sorted")


@dataclass(frozen=True)
class Broker:
    """Where Celery's queues are, and in which order its workers would take from them."""

    url: str
    namespace: str
    suffixes: tuple[str, ...]  # of a queue's lists, the most urgent first
    strategy: str  # one of STRATEGIES

    @classmethod
    def of(cls, app: Celery) -> Self:
        """It opens no connection. Raises ConfigError for a broker that we cannot use."""
        settings = app.connection_for_read()
        if settings.transport_cls not in TRANSPORTS:
            is_set = app.conf.broker_read_url or app.conf.broker_transport
            what = redact(settings.as_uri()) if is_set else "not set, which means RabbitMQ"
            raise ConfigError(f"engine celery needs Redis as the broker, but the app's is {what}")
        options = settings.transport_options
        sep, strategy = options.get("sep", Channel.sep), options.get("queue_order_strategy")
        if "\0" in sep:
            raise ConfigError("the transport option `sep` has a zero byte; choose another")
        if strategy and strategy not in STRATEGIES:
            raise ConfigError(f"queue_order_strategy must be one of {', '.join(STRATEGIES)}")
        steps = options.get("priority_steps") or Channel.priority_steps
        suffixes = (FIRST, *(f"{SUFFIX}{sep}{step}" if step else "" for step in steps))
        namespace = (options.get("global_keyprefix") or "") + NAMESPACE
        return cls(_url(settings), namespace, suffixes, strategy or Channel.queue_order_strategy)

    def client(self) -> Client:
        return Client(self.url, self.namespace)

    def lists(self, queues: set[str]) -> list[str]:
        return [queue + suffix for queue in sorted(queues) for suffix in self.suffixes]


def _url(settings: Connection) -> str:
    if getattr(settings, "credential_provider", None):
        raise ConfigError("engine celery cannot use the broker's credential_provider")
    host, db = settings.hostname or "127.0.0.1", str(settings.virtual_host or "").strip("/") or "0"
    if "://" in host:  # redis+socket://
        parts = urlsplit(host)
        login = "".join(parts.netloc.rpartition("@")[:2])
        db = dict(parse_qsl(parts.query)).get("virtual_host", db).strip("/") or "0"
        return f"unix://{login}{parts.path}?db={db}"

    user, password = (quote(text or "", safe="") for text in (settings.userid, settings.password))
    login = f"{user}:{password}@" if user or password else ""
    query = _tls_options(settings.ssl) if isinstance(settings.ssl, Mapping) else {}
    scheme = "rediss" if query else "redis"
    if settings.transport_cls == "sentinel":
        scheme, place = f"{scheme}+sentinel", _sentinels(settings)
        own = settings.transport_options.get("sentinel_kwargs") or {}
        query |= {f"sentinel_{key}": own[key] for key in ("username", "password") if own.get(key)}
    elif len(settings.alt) > 1:
        raise ConfigError("engine celery takes one Redis as the broker, or Sentinels; not a list")
    else:
        place = _address(host, settings.port or 6379)
    return f"{scheme}://{login}{place}/{db}" + (f"?{urlencode(query)}" if query else "")


def _sentinels(settings: Connection) -> str:
    if not (service := settings.transport_options.get("master_name")):
        raise ConfigError("a broker behind Sentinels needs the transport option `master_name`")
    places = [urlsplit(url) for url in settings.alt] or [settings]
    addresses = (_address(place.hostname or "127.0.0.1", place.port or 26379) for place in places)
    return f"{','.join(addresses)}/{service}"


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _tls_options(given: Mapping[str, Any]) -> dict[str, object]:
    options: dict[str, object] = {name: value for name, value in given.items() if value is not None}
    if (wanted := given.get("ssl_cert_reqs")) is not None:
        options["ssl_cert_reqs"] = VERIFICATION.get(wanted, wanted)
    return options
