"""RQ's own worker under the pool. RQ is optional, so only this package's modules import it."""

import redis

from jobpool.engines.rq.location import STATED_URLS
from jobpool.queue.app import App
from jobpool.queue.client import connection_pool


def connection(url: str | None = None, client: type[redis.Redis] = redis.Redis) -> redis.Redis:
    """A client of the pool's Redis for RQ, also where that is `embedded` or behind Sentinel."""
    url = url or App().client().url
    pool = connection_pool(url)
    STATED_URLS[pool] = url
    pool.connection_kwargs["socket_timeout"] = None  # RQ's own choice; it blocks for minutes
    return client(connection_pool=pool)
