"""The native queues' lengths and ages, for status, metrics and autoscaling."""

import math
from collections.abc import Iterator, Sequence

from jobpool.config import QueueList
from jobpool.engines.native.search import Search
from jobpool.engines.native.sightings import Sightings
from jobpool.pool.engine import Figures, Pause, QueueFigures
from jobpool.queue.compat import fullness
from jobpool.queue.link import Link
from jobpool.queue.scripts import script
from jobpool.queue.store import Store

FIGURES, DELAYED, HINDRANCES = script("figures"), script("delayed"), script("hindrances")
QUEUES_A_CALL = 500  # Redis does nothing else while a script runs
SECONDS_A_SURVEY = 500
FIRST_SEARCH = 0.2  # seconds; later surveys take one step each
RECENT = 300.0


class Surveyor:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._sightings: dict[bytes, Sightings] = {}  # of queues with jobs from other producers
        self._found: set[bytes] = set()
        self.unlisted: list[bytes] = []  # matched by a glob, but in no set that a worker could read
        self._search, self._search_for = Search(), FIRST_SEARCH
        self._page, self._surplus = 0, dict[int, int]()

    def figures(self, groups: Sequence[str]) -> Figures:
        return self.store.borrow(self._survey, groups)

    def _survey(self, link: Link, groups: Sequence[str]) -> Figures:
        listed = set(link.call("SMEMBERS", f"{link.prefix}queues"))
        queue_lists = [QueueList.parse(group) for group in groups]
        named = {name.encode() for queue_list in queue_lists for name in queue_list.expand(())}
        sighted, self._search_for = self._search.go_on(link, self._search_for), 0
        names = sorted(listed | named | self._found | sighted)
        queues = dict(zip(names, self._measure(link, names), strict=True))
        self._found = {name for name, queue in queues.items() if queue.waiting}
        self.unlisted = [
            name
            for name in self._found - listed - named
            if any(queue_list.serves(queues[name].name) for queue_list in queue_lists)
        ]
        self._sightings = {name: seen for name, seen in self._sightings.items() if name in queues}
        paused, overdue = link.run(HINDRANCES)
        switch = f"{link.prefix}pause-all-workers"
        return Figures(
            list(queues.values()),
            delayed=self._count_delayed(link),
            failed=link.call("LLEN", f"{link.prefix}failed"),
            overdue=overdue / 1e6,
            pauses=[Pause(f"the key {switch} in Redis", f"`DEL {switch}`")] if paused else [],
            full=fullness(link, self.store.url),
        )

    def _count_delayed(self, link: Link) -> int:
        """Other clients keep a list for each second. Of very many, a survey recounts one page."""
        first = self._page * SECONDS_A_SURVEY
        ours, seconds, surplus = link.run(DELAYED, first, first + SECONDS_A_SURVEY - 1)
        pages = math.ceil(seconds / SECONDS_A_SURVEY)
        counted = self._surplus | {self._page: surplus}
        self._surplus = {page: count for page, count in counted.items() if page < pages}
        self._page = self._page + 1 if self._page + 1 < pages else 0
        return int(ours + seconds + sum(self._surplus.values()))

    def _measure(self, link: Link, names: Sequence[bytes]) -> Iterator[QueueFigures]:
        for at in range(0, len(names), QUEUES_A_CALL):
            some = names[at : at + QUEUES_A_CALL]
            micros, replies = link.run(FIGURES, *some)
            for name, (length, taken, due, head) in zip(some, replies, strict=True):
                queue = QueueFigures(name.decode(errors="backslashreplace"), length, claimed=taken)
                if due:
                    queue.oldest = max(micros - due, 0) / 1e6
                elif length:
                    self._sightings.setdefault(name, Sightings())
                if seen := self._sightings.get(name):
                    seen.see(taken, length, head, micros / 1e6)
                    queue.waits = seen.waits(since=micros / 1e6 - RECENT)
                    if length and not due:
                        queue.oldest, queue.lower_bound = seen.oldest, True
                yield queue
