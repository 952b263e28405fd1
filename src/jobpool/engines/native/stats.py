"""The native queues' lengths and ages, for status, metrics and autoscaling."""

import math
from collections.abc import Iterator, Sequence

from jobpool.config import QueueList
from jobpool.engines.native.search import Search
from jobpool.engines.native.sightings import Sightings
from jobpool.pool.engine import Pause, QueueStats, Stats
from jobpool.queue.client import Client
from jobpool.queue.compat import fullness
from jobpool.queue.connection import Connection
from jobpool.queue.scripts import script

QUEUE_STATS, DELAYED, HINDRANCES = (
    script("queue_stats"),
    script("count_delayed"),
    script("hindrances"),
)
QUEUES_A_CALL = 500  # Redis does nothing else while a script runs
SECONDS_A_PAGE = 500
FIRST_SEARCH = 0.2  # seconds; later surveys take one step each
RECENT = 300.0


class StatsReader:
    def __init__(self, client: Client) -> None:
        self.client = client
        self._sightings: dict[bytes, Sightings] = {}  # of queues with jobs from other producers
        self._found: set[bytes] = set()
        self.unlisted: list[bytes] = []  # matched by a glob, but in no set that a worker could read
        self._search, self._search_for = Search(), FIRST_SEARCH
        self._page, self._surplus = 0, dict[int, int]()

    def figures(self, groups: Sequence[str]) -> Stats:
        return self.client.borrow(self._survey, groups)

    def _survey(self, connection: Connection, groups: Sequence[str]) -> Stats:
        listed = set(connection.call("SMEMBERS", f"{connection.prefix}queues"))
        queue_lists = [QueueList.parse(group) for group in groups]
        named = {name.encode() for queue_list in queue_lists for name in queue_list.expand(())}
        sighted, self._search_for = self._search.go_on(connection, self._search_for), 0
        names = sorted(listed | named | self._found | sighted)
        queues = dict(zip(names, self._measure(connection, names), strict=True))
        self._found = {name for name, queue in queues.items() if queue.waiting}
        self.unlisted = [
            name
            for name in self._found - listed - named
            if any(queue_list.serves(queues[name].name) for queue_list in queue_lists)
        ]
        self._sightings = {name: seen for name, seen in self._sightings.items() if name in queues}
        paused, overdue = connection.run(HINDRANCES)
        switch = f"{connection.prefix}pause-all-workers"
        return Stats(
            list(queues.values()),
            delayed=self._count_delayed(connection),
            failed=connection.call("LLEN", f"{connection.prefix}failed"),
            overdue=overdue / 1e6,
            pauses=[Pause(f"the key {switch} in Redis", f"`DEL {switch}`")] if paused else [],
            full=fullness(connection, self.client.url),
        )

    def _count_delayed(self, connection: Connection) -> int:
        """Other clients keep a list for each second. Of very many, a survey recounts one page."""
        first = self._page * SECONDS_A_PAGE
        ours, seconds, surplus = connection.run(DELAYED, first, first + SECONDS_A_PAGE - 1)
        pages = math.ceil(seconds / SECONDS_A_PAGE)
        counted = self._surplus | {self._page: surplus}
        self._surplus = {page: count for page, count in counted.items() if page < pages}
        self._page = self._page + 1 if self._page + 1 < pages else 0
        return int(ours + seconds + sum(self._surplus.values()))

    def _measure(self, connection: Connection, names: Sequence[bytes]) -> Iterator[QueueStats]:
        for at in range(0, len(names), QUEUES_A_CALL):
            some = names[at : at + QUEUES_A_CALL]
            micros, replies = connection.run(QUEUE_STATS, *some)
            for name, (length, taken, due, head) in zip(some, replies, strict=True):
                queue = QueueStats(name.decode(errors="backslashreplace"), length, claimed=taken)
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
