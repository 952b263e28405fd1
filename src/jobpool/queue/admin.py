"""Looking into the native queue and steering it. This needs Redis alone, and no running pool."""

import math
import threading
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable
from typing import NamedTuple

from jobpool.queue import celery, pauses
from jobpool.queue.client import Client
from jobpool.queue.compat import fullness
from jobpool.queue.connection import Connection
from jobpool.queue.failed import FailedList
from jobpool.queue.format import format_of
from jobpool.queue.keys import glob_for, queue_of
from jobpool.queue.limits import Limits
from jobpool.queue.listed import reread_after
from jobpool.store import Pause, QueueStats, Stats

PAGE = 500  # keys, queues or seconds in one request: Redis does nothing else meanwhile
RECENT = 300.0
BINDINGS = "_kombu.binding."  # and an exchange, which for a queue made on first use has its name


class Survey(NamedTuple):
    """The reply of store_stats.lua. Times are in microseconds."""

    now: int
    states: list[list[int]]
    listed: int
    names: list[bytes] | None  # of those, unless they are too many
    any_arrival: int
    any_parked: int
    any_pause: int
    resque_is_paused: int
    refuses_writes: int
    overdue: int
    failed: int
    delayed: int
    foreign_seconds: int
    surplus: int  # by how much the jobs in one page of those seconds outnumber them

    @property
    def is_calm(self) -> bool:
        return not (self.any_arrival or self.any_parked)


class Reading(NamedTuple):
    """The state of every queue. If all were empty, it stands for a while or until a job arrives."""

    queues: list[QueueStats]
    names: list[bytes]
    also: set[bytes]
    listed: int
    at: int  # on Redis's clock
    stands_until: float


class Admin:
    """The queues and failures of one namespace. Keep it between calls, as some figures build up."""

    def __init__(self, client: Client) -> None:
        self.client, self.failed = client, FailedList(client)
        self.limits = Limits(client)
        self.has_parked_jobs = threading.Event()  # as of the last `stats`
        self.is_polled = False  # whether any producer's job is soon among the arrivals
        self._last = Reading([], [], set(), 0, 0, 0)
        self._first_seen = defaultdict[bytes, FirstSeen](FirstSeen)
        self._cursor, self._scanned = b"0", set[bytes]()
        self._page, self._surplus = 0, dict[int, int]()

    def stats(self, also: Iterable[str] = ()) -> Stats:
        """The state of the queues that are listed, that a scan has found, or that are in `also`."""
        stats = self.client.borrow(self._stats, {*self._scanned, *map(str.encode, also)})
        if self.has_parked_jobs.is_set():
            self._last = self._last._replace(stands_until=0)
            self.limits.add_to(stats.queues)
        return stats

    def scan_queues(self, seconds: float) -> set[str]:
        """Search on through the keys for queues, which a bare RPUSH makes without listing them."""
        names = self.scan_keys(self.client.keys.queue, seconds)
        self._scanned.update(map(str.encode, names))
        return names

    def scan_celery_queues(self, seconds: float) -> set[str]:
        """Search on through kombu's bindings for the queues that producers have declared."""
        names = self.scan_keys(celery.queue_key(self.client.keys, BINDINGS), seconds)
        return {name for name in names if not name.endswith(("celeryev", ".pidbox"))}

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
        switch, last = connection.keys.pause_all, self._last
        may_stand = self.is_polled and also == last.also and time.monotonic() < last.stands_until
        asked = [] if may_stand else last.names or sorted(also)
        survey = self._survey(connection, asked[:PAGE])
        if not (may_stand and survey.listed == last.listed and survey.is_calm):
            last = self._last = self._read_queues(connection, survey, asked, also)
        resques = [Pause(f"the key {switch} in Redis", f"`DEL {switch}`")]
        paused = pauses.read_pauses(connection) if survey.any_pause else {}
        return Stats(
            last.queues,
            delayed=survey.delayed + survey.foreign_seconds + sum(self._surplus.values()),
            failed=survey.failed,
            overdue=survey.overdue / 1e6,
            pauses=(resques if survey.resque_is_paused else []) + pauses.described(paused),
            full=fullness(connection) if survey.refuses_writes else None,
            urls=[self.client.url],
        )

    def _survey(self, connection: Connection, names: list[bytes]) -> Survey:
        # Other clients keep a list for each second. Of very many, a call recounts one page.
        ranks = self._page * PAGE, (self._page + 1) * PAGE - 1
        script = format_of(connection.keys).store_stats
        survey = Survey(*connection.run(script, *names, PAGE, self._last.at, *ranks))
        self._surplus[self._page], pages = survey.surplus, math.ceil(survey.foreign_seconds / PAGE)
        self._surplus = {page: count for page, count in self._surplus.items() if page < pages}
        self._page = self._page + 1 if self._page + 1 < pages else 0
        (self.has_parked_jobs.set if survey.any_parked else self.has_parked_jobs.clear)()
        return survey

    def _read_queues(
        self, connection: Connection, survey: Survey, asked: list[bytes], also: set[bytes]
    ) -> Reading:
        """Complete a survey, which has the states of the first of those `asked` for."""
        keys, listed = connection.keys, survey.names
        every = also.union(connection.call("SMEMBERS", keys.queues) if listed is None else listed)
        for gone in self._first_seen.keys() - every:
            del self._first_seen[gone]
        states = zip(asked, survey.states, strict=False)
        lists = {name: self._list(name, survey.now, *s) for name, s in states if name in every}
        names = sorted(every)
        left = [name for name in names if name not in lists]
        for state in format_of(keys).list_states(connection.run, left):
            lists[state[0]] = self._list(*state)
        queues = _by_queue(lists[name] for name in names)
        is_calm = not any(queue.waiting or queue.waits for queue in queues)
        until = time.monotonic() + reread_after(len(names)) if is_calm else 0
        return Reading(queues, names, also, survey.listed, survey.now, until)

    def _list(self, name: bytes, now: int, length: int, claimed: int, due: int) -> QueueStats:
        queue = QueueStats(name.decode(errors="backslashreplace"), length, claimed=claimed)
        if (length and not due) or name in self._first_seen:
            self._first_seen[name].estimate(queue, now / 1e6)
        if due:
            queue.oldest, queue.lower_bound = max(now - due, 0) / 1e6, False
        if not length:
            self._scanned.discard(name)
        return queue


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
