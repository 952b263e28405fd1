"""The native queues' lengths and ages, for status, metrics and autoscaling."""

from collections.abc import Sequence

from jobpool.config import QueueList
from jobpool.pool.engine import Figures, QueueFigures
from jobpool.queue.store import Store, known_queues


class Surveyor:
    def __init__(self, store: Store) -> None:
        self.store = store

    def figures(self, groups: Sequence[str]) -> Figures:
        store, known = self.store, self.store.borrow(known_queues)
        names = sorted(known.union(*(QueueList.parse(group).expand(known) for group in groups)))
        return Figures(
            [
                QueueFigures(name, store.call("LLEN", f"{store.prefix}queue:{name}"))
                for name in names
            ],
            delayed=store.call("ZCARD", f"{store.prefix}jobpool:delayed"),
            failed=store.call("LLEN", f"{store.prefix}failed"),
        )
