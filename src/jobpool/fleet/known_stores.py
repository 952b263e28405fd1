"""The stores of a fleet: its own namespace, and those that pools have named."""

import math
import time
from collections.abc import Sequence
from hashlib import sha256

import msgspec

from jobpool.fleet.lists.store import ListStore
from jobpool.fleet.rq.store import RqStore
from jobpool.fleet.stores import Store
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.format import CELERY, format_of
from jobpool.queue.locations import Location, remembered

KINDS: dict[str, type[Store]] = {"celery": ListStore, "rq": RqStore, "django-rq": RqStore}
TRUSTED_FOR, SHUNNED_FOR = 2.0, 30.0  # a silent server takes seconds to find out
GIVEN_UP_AFTER = 86400  # without a word from any pool, one that is out of reach is no problem


class KnownStores:
    """One that is out of reach is left out and named, so that it hides no other."""

    def __init__(self, home: Client, urls: list[str], also: Sequence[Location]) -> None:
        self._home, self._urls, self._also = home, urls, dict.fromkeys(also, math.inf)
        self.own = ListStore("own", "celery" if format_of(home.keys) is CELERY else "native", home)
        self._stores: dict[Location, Store] = {}
        self._checks: dict[str, tuple[float, str]] = {}  # by store: until when, and the problem

    def reachable(self) -> list[Store]:
        return [self.own, *(store for store, _ in self._others() if not self._problem(store))]

    def problems(self) -> list[str]:
        recent = (store for store, seen in self._others() if seen > time.time() - GIVEN_UP_AFTER)
        return list(filter(None, map(self._problem, recent)))

    def named(self, name: str) -> Store:
        if name == self.own.name:
            return self.own
        for store, _ in self._others():
            if store.name == name:
                return store
        raise ValueError(f"no pool has named a store {name[:40]!r}")

    def _others(self) -> list[tuple[Store, float]]:
        """Each with the time at which a pool last named it. Two engines may name the same."""
        found: dict[str, tuple[Store, float]] = {}
        named = sorted((self._also | remembered(self._home)).items(), key=lambda each: each[1])
        for location, seen in named:
            if location.engine in KINDS:
                store = self._stores.get(location) or self._add(location)
                found[store.name] = store, seen
        return [found[name] for name in sorted(found)]

    def _add(self, location: Location) -> Store:
        where = msgspec.json.encode([location.namespace, location.url, location.db])
        client = location.client(self._home, self._urls)
        name = f"store-{sha256(where).hexdigest()[:8]}"
        store = KINDS[location.engine](name, location.engine, client)
        return self._stores.setdefault(location, store)

    def _problem(self, store: Store) -> str:
        until, problem = self._checks.get(store.name, (0, ""))
        if time.monotonic() > until:
            began, problem = time.monotonic(), ""
            try:
                store.own_pause()
            except RedisUnavailable as error:
                problem = f"the jobs of {store.engine} are out of reach: {error}"
            was_slow = (now := time.monotonic()) > began + TRUSTED_FOR
            self._checks[store.name] = now + (SHUNNED_FOR if was_slow else TRUSTED_FOR), problem
        return problem
