"""Where RQ's server is, though an app may have named it in any of a dozen ways."""

import ssl
from typing import Any
from urllib.parse import quote, urlencode
from weakref import WeakKeyDictionary

import redis

STATED_URLS = WeakKeyDictionary[redis.ConnectionPool, str]()  # of the pools that we have made
LOGIN = ("username", "password")
TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")


def url_of(pool: Any) -> str:
    """A redis-py connection pool's server and login, in the form of the `redis` setting."""
    if pool in STATED_URLS:
        return STATED_URLS[pool]
    options = pool.connection_kwargs
    user, password = (quote(options.get(name) or "", safe="") for name in LOGIN)
    login, db = f"{user}:{password}@" if user or password else "", options.get("db") or 0
    if path := options.get("path"):
        return f"unix://{login}{quote(str(path))}?db={db}"

    scheme, place, query = "redis", _address(options), {}
    if issubclass(pool.connection_class, redis.SSLConnection):
        scheme, query = "rediss", {name: options[name] for name in TLS_FILES if options.get(name)}
        if options.get("ssl_cert_reqs", "required") in (None, "none", ssl.CERT_NONE):
            query["ssl_cert_reqs"] = "none"
    if isinstance(pool, redis.SentinelConnectionPool):
        sentinels = [each.get_connection_kwargs() for each in pool.sentinel_manager.sentinels]
        scheme += "+sentinel"
        place = f"{','.join(map(_address, sentinels))}/{pool.service_name}"
        query |= {
            f"sentinel_{name}": sentinels[0][name] for name in LOGIN if sentinels[0].get(name)
        }
    return f"{scheme}://{login}{place}/{db}?{urlencode(query)}".removesuffix("?")


def _address(options: dict[str, Any]) -> str:
    host = options.get("host") or "localhost"
    return f"{f'[{host}]' if ':' in host else host}:{options.get('port', 6379)}"
