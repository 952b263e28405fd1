"""The housekeeper's task of tying other engines' stores to the fleet's namespace."""

import contextlib
import math
import time
from collections.abc import Callable, Mapping

from jobpool.pool.engine import Context, PeriodicTask
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.locations import Location, remember
from jobpool.queue.pauses import copy_pauses
from jobpool.queue.shared_client import shared_client
from jobpool.store import Stats

PERIOD, NAME_AGAIN_AFTER = 1.0, 60.0


class StoreLinks:
    """Names each store where `Fleet` looks, and copies the pauses to it that `Fleet` could not."""

    def __init__(self, context: Context, home: Callable[[], Client | None]) -> None:
        self._context, self._home = context, home
        self._stores: dict[tuple[str, str, str], Client] = {}  # by engine, URL and namespace
        self._named_at: dict[Client, float] = {}

    def task(self) -> PeriodicTask:
        return PeriodicTask("copying pauses", self._round)

    def on_stats(self, stats: Mapping[str, Stats]) -> None:
        known = self._stores
        keys = [
            (engine, url, s.namespace)
            for engine, s in stats.items()
            for url in s.urls
            if s.namespace
        ]
        self._stores = known | {key: shared_client(*key[1:]) for key in keys if key not in known}

    def _round(self) -> None:
        self._context.wait_for(lambda state: state.current)
        if home := self._home():
            for (engine, *_), store in self._stores.items():
                with contextlib.suppress(RedisUnavailable):  # which stats and the publisher report
                    self._link(home, engine, store)
        time.sleep(PERIOD if self._named_at else PERIOD / 4)

    def _link(self, home: Client, engine: str, store: Client) -> None:
        if (store.url, store.namespace) == (home.url, home.namespace):
            self._named_at[store] = math.inf
            return
        copy_pauses(home, store)
        if time.monotonic() > self._named_at.get(store, -math.inf) + NAME_AGAIN_AFTER:
            remember(home, Location.of(home, engine, store))
            self._named_at[store] = time.monotonic()
