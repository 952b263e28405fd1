"""The jobs that Redis holds in workers' names, as the housekeeper reads and settles them."""

from collections.abc import Callable, Iterable, Mapping

from jobpool.queue import outcome as outcomes
from jobpool.queue import scripts
from jobpool.queue.connection import Connection
from jobpool.queue.outcome import Claim, Outcome

READ_HELD = scripts.script("workers", "read_held")


class HeldJobs:
    """Works in pages of bounded size, and on several workers in each round trip: many batches
    may turn out long at the same moment."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def tickets(self, workers: Iterable[str]) -> dict[str, list[int]]:
        """The tickets that each worker holds."""
        self.connection.drop_if_stale()
        looks = {
            name: ("HKEYS", f"{self.connection.prefix}jobpool:held:{name}") for name in workers
        }
        replies = self.connection.call_each(list(looks.values()))
        return {name: list(map(int, held)) for name, held in zip(looks, replies, strict=True)}

    def settle(
        self, why: str, tickets: Mapping[str, list[int]], decide: Callable[[Claim], Outcome]
    ) -> list[bool]:
        """Carry out `decide` for these tickets. Returns whether each worker is now forgotten."""
        # The last first, so that jobs which go back lie in their old order.
        left = {name: sorted(each, reverse=True) for name, each in tickets.items()}
        while left := {name: each for name, each in left.items() if each}:
            read = self.connection.run_each(
                READ_HELD, [(name, *each) for name, each in left.items()]
            )
            calls = []
            for (name, each), entries in zip(left.items(), read, strict=True):
                page = zip(each, entries, strict=False)
                settled = [decide(_claim(name, ticket, entry)) for ticket, entry in page if entry]
                calls += [(name, why, *outcomes.flatten(part)) for part in outcomes.pages(settled)]
                del each[: len(entries)]
            self.connection.run_each(scripts.SETTLE, calls)
        return list(
            map(bool, self.connection.run_each(scripts.SETTLE, [(n, why) for n in tickets]))
        )


def _claim(worker: str, ticket: int, entry: bytes) -> Claim:
    _, queue, raw = entry.split(b"\0", 2)
    return Claim(worker, ticket, queue.decode(), raw)
