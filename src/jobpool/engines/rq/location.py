"""Where RQ's server is, though an app may have named it in any of a dozen ways."""

from typing import Any
from urllib.parse import quote, urlencode

import redis

TLS_OPTIONS = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile", "ssl_cert_reqs")


def url_of(pool: Any) -> str:
    """A redis-py connection pool's server and login, in the form of the `redis` setting."""
    options = pool.connection_kwargs
    user, password = (quote(options.get(name) or "", safe="") for name in ("username", "password"))
    login, db = f"{user}:{password}@" if user or password else "", options.get("db") or 0
    if path := options.get("path"):
        return f"unix://{login}{quote(str(path))}?db={db}"
    scheme = "rediss" if issubclass(pool.connection_class, redis.SSLConnection) else "redis"
    query = {name: str(options[name]) for name in TLS_OPTIONS if name in options}
    if service := getattr(pool, "service_name", None):
        sentinels = [each.get_connection_kwargs() for each in pool.sentinel_manager.sentinels]
        scheme, place = f"{scheme}+sentinel", f"{','.join(map(_address, sentinels))}/{service}"
        query |= {
            f"sentinel_{n}": v for n in ("username", "password") if (v := sentinels[0].get(n))
        }
    else:
        place = _address(options)
    return f"{scheme}://{login}{place}/{db}?{urlencode(query)}".removesuffix("?")


def _address(options: dict[str, Any]) -> str:
    host = options.get("host") or "localhost"
    return f"{f'[{host}]' if ':' in host else host}:{options.get('port', 6379)}"
