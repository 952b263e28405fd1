"""An idle worker's wait for a job. It takes nothing, so it may be broken off at any moment."""

import time
from collections.abc import Sequence

from jobpool.engines.rq.ledger import Ledger
from jobpool.pool.worker.slots import WATCH
from jobpool.pool.worker.worker import Worker
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.link import Link
from jobpool.queue.store import TIMEOUT

MOST_WATCHED = 16
LOOK = 10.0  # each look ends after this, so that a connection that has gone silent shows
POLL = 0.03


class Watch:
    def __init__(self, worker: Worker, ledger: Ledger) -> None:
        self._worker, self._ledger = worker, ledger
        self._links: dict[str, Link] = {}
        self._looking_since: dict[str, float] = {}

    def wait(self, queue_keys: Sequence[str], longest: float) -> None:
        """One worker of a group watches, and the rest queue behind it, or a job would wake all."""
        if not self._worker.await_lock(WATCH, LOOK):  # RQ's worker must beat for itself
            return
        try:
            self._keep_only(queue_keys[:MOST_WATCHED])
            self._look(longest if len(queue_keys) <= MOST_WATCHED else POLL)
        except RedisUnavailable:
            self._keep_only([])
            raise
        finally:
            self._worker.slots.locks.release(WATCH)

    def _look(self, longest: float) -> None:
        for key in self._links.keys() - self._looking_since.keys():
            self._links[key].drop_if_stale()
            self._links[key].send(("BLMOVE", key, key, "LEFT", "LEFT", LOOK))
            self._looking_since[key] = time.monotonic()
        keys = {link.fileno(): key for key, link in self._links.items()}
        for descriptor in self._worker.wait(longest, list(keys)):
            self._links[keys[descriptor]].read()
            del self._looking_since[keys[descriptor]]
        if any(time.monotonic() > at + LOOK + TIMEOUT for at in self._looking_since.values()):
            raise RedisUnavailable(f"Redis at {self._ledger.address} does not answer")

    def _keep_only(self, keys: Sequence[str]) -> None:
        for key in self._links.keys() - keys:
            self._links.pop(key).close()
            self._looking_since.pop(key, None)
        for key in keys - self._links.keys():
            self._links[key] = self._ledger.new_link()
