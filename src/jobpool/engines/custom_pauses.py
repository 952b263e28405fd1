"""Pauses in Redis, for a loop that makes its own claims.

The housekeeper reads them, so that no loop waits for a Redis that is not its own, and leaves each
worker a word with a bit for each of its queues.
"""

import math
from collections.abc import Sequence

from jobpool.config import QueueList
from jobpool.pool.engine import WorkerIdentity
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.pauses import EVERYWHERE, read_pauses

LOOK_EVERY, AFTER_AN_ERROR = 0.25, 2.0
WORD, ALL, BITS = 0, -1, 63


class PauseReader:
    """Passes the pauses on to workers. While Redis is away, the last that it has read hold."""

    def __init__(self, client: Client | None) -> None:
        self._client = client
        self.paused: set[str] = set()

    def tell(self, workers: Sequence[WorkerIdentity]) -> float:
        """Returns the seconds until it must be called again."""
        if not self._client:
            return math.inf
        try:
            self.paused = set(self._client.borrow(read_pauses))
        except RedisUnavailable:
            return AFTER_AN_ERROR
        for worker in workers:
            worker.scratch[WORD] = self._word(QueueList.parse(worker.group).patterns)
        return LOOK_EVERY

    def _word(self, queues: Sequence[str]) -> int:
        if EVERYWHERE in self.paused or self.paused.issuperset(queues):
            return ALL
        return sum(1 << bit for bit, queue in enumerate(queues[:BITS]) if queue in self.paused)


def is_paused(worker: WorkerIdentity, queue: str | None = None) -> bool:
    """Whether this queue of the worker's is, or without one, all of them."""
    word = worker.scratch[WORD]
    if queue is None or word in (0, ALL):
        return word == ALL
    queues = QueueList.parse(worker.group).patterns
    return queue in queues and bool(word >> queues.index(queue) & 1)
