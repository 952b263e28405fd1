"""Looking into the native queue and steering it. This needs Redis alone, and no running pool."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator

from jobpool.queue import pauses, scripts
from jobpool.queue.client import Client
from jobpool.queue.compat import fullness
from jobpool.queue.connection import Connection
from jobpool.queue.failed import FailedList
from jobpool.queue.format import format_of
from jobpool.queue.keys import glob_for, queue_of
from jobpool.queue.limits import Limits
from jobpool.store import Pause, QueueStats, Stats

PAGE = 500  # keys, queues or seconds in one request: Redis does nothing else meanwhile
RECENT = 300.0


class Admin:
    """The queues and failures of one namespace. Keep it between calls, as some figures build up."""

    def __init__(self, client: Client) -> None:
        self.client, self.failed = client, FailedList(client)
        self.limits = Limits(client)
        self._first_seen = defaultdict[bytes, FirstSeen](FirstSeen)
        self._cursor, self._scanned = b"0", set[bytes]()
        self._page, self._surplus = 0, dict[int, int]()

    def stats(self, also: Iterable[str] = ()) -> Stats:
        """The state of the queues that are listed, that a scan has found, or that are in `also`."""
        stats = self.client.borrow(self._stats, {*self._scanned, *map(str.encode, also)})
        self.limits.add_to(stats.queues)
        return stats

    def scan_queues(self, seconds: float) -> set[str]:
        """Search on through the keys for queues, which a bare RPUSH makes without listing them."""
        names = self.scan_keys(self.client.keys.queue, seconds)
        self._scanned.update(map(str.encode, names))
        return names

    def scan_keys(self, beginning: str, seconds: float) -> set[str]:
        """Search on for keys that begin so, and return the rest of each.

        It takes at least one step, and stops after `seconds` or at the end of the keys.
        """
        start, found = beginning.encode(), set[bytes]()
        pattern = glob_for(beginning)
        deadline = time.monotonic() + seconds
        # An ACL may withhold SCAN.
        while reply := self.client.attempt("SCAN", self._cursor, "MATCH", pattern, "COUNT", PAGE):
            self._cursor = reply[0]
            found.update(reply[1])
            if self._cursor == b"0" or time.monotonic() > deadline:
                break
        names = {key.removeprefix(start) for key in found}
        texts = (name.decode(errors="replace") for name in names)
        return {name for name in texts if name.encode() in names}

    def list_queues(self, names: Collection[str]) -> None:
        """Add queues to the list that globs are matched against, unless Redis is full."""
        if names:
            self.client.attempt("SADD", self.client.keys.queues, *names)

    def _stats(self, connection: Connection, also: set[bytes]) -> Stats:
        switch = connection.keys.pause_all
        names = also.union(connection.call("SMEMBERS", connection.keys.queues))
        for gone in self._first_seen.keys() - names:
            del self._first_seen[gone]
        # Other clients keep a list for each second. Of very many, a call recounts one page.
        first = self._page * PAGE
        paused, overdue, failed, delayed, seconds, self._surplus[self._page] = connection.run(
            scripts.STORE_STATS, first, first + PAGE - 1
        )
        pages = math.ceil(seconds / PAGE)
        self._surplus = {page: count for page, count in self._surplus.items() if page < pages}
        self._page = self._page + 1 if self._page + 1 < pages else 0
        resques = [Pause(f"the key {switch} in Redis", f"`DEL {switch}`")] if paused else []
        return Stats(
            _by_queue(self._queues(connection, sorted(names))),
            delayed=delayed + seconds + sum(self._surplus.values()),
            failed=failed,
            overdue=overdue / 1e6,
            pauses=resques + pauses.described(pauses.read_pauses(connection)),
            full=fullness(connection),
            urls=[self.client.url],
        )

    def _queues(self, connection: Connection, names: list[bytes]) -> Iterator[QueueStats]:
        while names:
            micros, replies = connection.run(format_of(connection.keys).queue_stats, *names[:PAGE])
            for name, (length, claimed, due) in zip(names, replies, strict=False):
                queue = QueueStats(name.decode(errors="backslashreplace"), length, claimed=claimed)
                if (length and not due) or name in self._first_seen:
                    self._first_seen[name].estimate(queue, micros / 1e6)
                if due:
                    queue.oldest, queue.lower_bound = max(micros - due, 0) / 1e6, False
                if not length:
                    self._scanned.discard(name)
                yield queue
            del names[: len(replies)]


def _by_queue(lists: Iterable[QueueStats]) -> list[QueueStats]:
    """Add up the lists of a queue that has several."""
    queues: dict[str, QueueStats] = {}
    for each in lists:
        each.name = queue_of(each.name)
        if (total := queues.setdefault(each.name, each)) is not each:
            total.waiting += each.waiting
            total.claimed = (total.claimed or 0) + (each.claimed or 0)
            total.waits += each.waits
            if each.oldest is not None and each.oldest >= (total.oldest or 0):
                total.oldest, total.lower_bound = each.oldest, each.lower_bound
    return list(queues.values())


class FirstSeen:
    """A lower bound on how long a queue's jobs have waited, for those without a timestamp.

    Jobs claimed plus jobs waiting numbers the last job. Until that one has left, the first job
    has waited at least since it was seen.
    """

    def __init__(self) -> None:
        self._last_job, self._since, self._oldest = 0, 0.0, 0.0
        self._waits: deque[tuple[float, float]] = deque(maxlen=64)  # when, and how long

    def estimate(self, queue: QueueStats, now: float) -> None:
        """Fill in the queue's waiting times."""
        claimed = queue.claimed or 0
        if not (claimed < self._last_job <= claimed + queue.waiting and self._since <= now):
            if self._oldest and claimed >= self._last_job:
                self._waits.append((now, self._oldest))
            self._last_job, self._since = claimed + queue.waiting, now
        self._oldest = now - self._since
        queue.waits = [wait for when, wait in self._waits if when > now - RECENT]
        if queue.waiting:
            queue.oldest, queue.lower_bound = self._oldest, True
