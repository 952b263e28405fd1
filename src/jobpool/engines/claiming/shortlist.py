"""Among very many queues, the few that may have jobs, so that a claim need not name them all.

A list is struck off when a claim finds it empty. It comes back through the arrivals in Redis, which
our scripts write at once, and the housekeeper's poll for other producers (queue_poll.py). A claim
that has not named an arrival takes nothing and tells of it, so the queues' order holds.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import chain, islice

from jobpool.queue.keys import queue_of

FEW, PAGE = 16, 500  # lists that a claim names: after one that found a job, and after any other
MOST_ARRIVALS = 1000  # that ack_and_claim.lua tells of


class Shortlist:
    """One worker's. It begins with every list."""

    def __init__(self, queues: Sequence[str], suffixes: Sequence[str]) -> None:
        self._lists = [queue + suffix for suffix in suffixes for queue in queues]
        self._ranks = {name: rank for rank, name in enumerate(self._lists)}
        self._places = {queue: place for place, queue in enumerate(queues)}
        self._turn = 0  # the place of the queue that comes first
        self._last_served = ""  # it stays, since it is likely to get more
        self._named: list[str] | None = None
        self.since = 0  # arrivals before this time of Redis's have been heard of
        self.add_all()

    def add_all(self) -> None:
        self._open, self._width, self._named = list(range(len(self._lists))), PAGE, None

    def add(self, names: Iterable[str]) -> None:
        ranks = {self._ranks[name] for name in names if name in self._ranks}
        if new := ranks.difference(self._open):
            self._open, self._named = sorted([*self._open, *new]), None

    def hear(self, arrivals: Sequence[str], now: int) -> None:
        self.since = now
        if len(arrivals) < MOST_ARRIVALS:
            self.add(arrivals)
        else:
            self.add_all()

    def named(self) -> list[str]:
        """What the next claim names, first to last."""
        if self._named is None:
            starts = range(0, len(self._lists), len(self._places))
            ranks = chain.from_iterable(map(self._in_turn, starts))
            self._named = [self._lists[rank] for rank in islice(ranks, self._width)]
        return self._named

    def named_with(self, names: Iterable[str]) -> list[str]:
        """What a standing claim names: also the lists at which the worker peeks."""
        self.add(names)
        if self._width != PAGE:
            self._width, self._named = PAGE, None
        return self.named()

    @property
    def has_more(self) -> bool:
        """Whether the next claim leaves some out."""
        return len(self._open) > self._width

    def found(self, named: list[str], served: str | None) -> None:
        """A claim has looked at these, and taken a job from the first that had one."""
        empty = named[: named.index(served)] if served else named
        self._last_served, width = served or self._last_served, FEW if served else PAGE
        if empty or width != self._width:
            gone = {self._ranks[name] for name in empty if name != self._last_served}
            self._open = [rank for rank in self._open if rank not in gone]
            self._width, self._named = width, None

    def take_turn(self, name: str, after: int) -> None:
        """Begin with this list's queue, or so many places after it."""
        if (place := self._places.get(queue_of(name))) is not None:
            self._turn = (place + after) % len(self._places)
            if len(self._open) > 1:
                self._named = None

    def _in_turn(self, start: int) -> list[int]:
        """The first open ranks of one suffix."""
        ranks, width = self._open, self._width
        edges = start, start + self._turn, start + len(self._places)
        first, turn, end = (bisect_left(ranks, edge) for edge in edges)
        return ranks[turn : min(end, turn + width)] + ranks[first : min(turn, first + width)]
