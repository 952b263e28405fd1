"""When jobs without a timestamp were first seen: a lower bound on how long they have waited.

Jobs claimed plus jobs waiting numbers every job that a queue has had, so even identical payloads
are told apart. A job that is put back gets a later number, which can only shorten its wait.
"""

from bisect import bisect_left
from collections import deque
from operator import itemgetter

MOST_MARKS = 512
RECENT_JOBS = 256


class Sightings:
    """Of one queue."""

    def __init__(self) -> None:
        self._marks: list[tuple[int, float]] = []  # the jobs up to this number were there by then
        self._taken = self._length = 0
        self._head, self._seen_at = b"", 0.0
        self._waits: deque[tuple[float, float]] = deque(maxlen=RECENT_JOBS)  # (when, how long)

    def see(self, taken: int, length: int, head: bytes, now: float) -> None:
        """`head` is a digest of the first job."""
        if self._makes_sense(taken, length, head, now):
            for number in range(max(self._taken, taken - RECENT_JOBS), taken):
                self._waits.append((now, self._wait_of(number + 1)))
            del self._marks[: bisect_left(self._marks, taken + 1, key=itemgetter(0))]
        else:
            self._marks.clear()
        if length and (not self._marks or self._marks[-1][0] < taken + length):
            self._marks.append((taken + length, now))
        if len(self._marks) > MOST_MARKS:
            del self._marks[1::2]  # their jobs now count as seen a little later
        self._taken, self._length, self._head, self._seen_at = taken, length, head, now

    @property
    def oldest(self) -> float:
        return self._wait_of(self._taken + 1)

    def waits(self, since: float) -> list[float]:
        """Of the latest jobs that were claimed: from their first sighting to their last."""
        return [wait for when, wait in self._waits if when >= since]

    def _wait_of(self, number: int) -> float:
        at = bisect_left(self._marks, number, key=itemgetter(0))
        return self._seen_at - self._marks[at][1] if at < len(self._marks) else 0.0

    def _makes_sense(self, taken: int, length: int, head: bytes, now: float) -> bool:
        """Not if jobs left uncounted, as when the queue is emptied or another program serves it."""
        same_head = taken > self._taken or not self._length or head == self._head
        counted = taken >= self._taken and taken + length >= self._taken + self._length
        return 0 < self._seen_at <= now and same_head and counted
