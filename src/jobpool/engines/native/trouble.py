"""The queue's errors, in the terms of the pool, which knows nothing of Redis."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from jobpool.pool.engine import StoreUnavailable, StoreUnusable
from jobpool.queue.errors import RedisUnavailable, RedisUnusable

P = ParamSpec("P")
T = TypeVar("T")


def as_store_trouble(function: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(function)
    def translating(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return function(*args, **kwargs)
        except RedisUnusable as error:
            raise StoreUnusable(error) from None
        except RedisUnavailable as error:
            raise StoreUnavailable(error) from None

    return translating
