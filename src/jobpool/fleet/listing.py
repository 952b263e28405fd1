"""One bounded step through sources of jobs, and the cursor that leads to the next."""

import time
from collections.abc import Iterator, Sequence

from jobpool.fleet.filters import fits
from jobpool.fleet.refs import Cursor, JobRef, Place, Position
from jobpool.fleet.stores import PAGE, Chunk, Entry, Failures, Source
from jobpool.fleet.types import Filter, JobRow, Page
from jobpool.queue.status import State

UNENDED: tuple[State, ...] = "scheduled", "waiting", "running"  # the way that a job takes
STATES: tuple[State, ...] = *UNENDED, "failed", "succeeded", "cancelled"
SEARCHED: tuple[State, ...] = "running", "failed", "scheduled", "waiting"  # an id finds the others
STEP = 0.06  # seconds


def step(
    sources: Sequence[Source], where: Filter, cursor: Cursor | None, limit: int, share: float = 1
) -> Page[JobRow]:
    """Read on until `limit` jobs are found or the time is up, and at least once."""
    found, until = list[JobRow](), time.monotonic() + STEP * share
    looked = cursor.looked if cursor else 0
    most = min(limit + 1, PAGE)  # which is all that a plain listing needs

    def page(*rest: tuple[Place, Position | None]) -> Page[JobRow]:
        lengths = [source.length for source in sources]
        total = None if None in lengths else max(sum(filter(None, lengths)), looked)
        return Page(found, looked, total, str(Cursor(looked, [*rest])) if rest else None)

    has_read = False
    for source, start in _ahead(sources, cursor):
        while True:
            if has_read and time.monotonic() > until:
                return page((source.place, start))
            chunk, has_read = source.read(start, most), True
            for entry in chunk.entries:
                if fits(row := source.describe(entry), where):
                    if len(found) == limit:
                        return page((source.place, entry.position))
                    found.append(source.with_ref(row, entry))
                looked += 1
            start, most = chunk.next, min(most * 2, PAGE)
            if start is None or is_past(source, chunk, where):
                break
    return page()


def is_past(source: Source, chunk: Chunk, where: Filter) -> bool:
    """Whether all further failures are too old. One alone may have been dated by a slow clock."""
    if not (where.since and chunk.entries and isinstance(source, Failures)):
        return False
    times = (source.gist(chunk.entries[end]).at for end in (0, -1))
    return source.in_time_order and all(at and at < where.since for at in times)


def locate(source: Source, ref: JobRef) -> Entry | None:
    """The entry at its position, or near it."""
    for start, most in ((ref.position, 1), (source.near(ref.position), PAGE)):
        for entry in source.read(start, most).entries:
            if source.key(entry) == ref.key:
                return entry
    return None


def _ahead(
    sources: Sequence[Source], cursor: Cursor | None
) -> Iterator[tuple[Source, Position | None]]:
    """In an order that holds from step to step, although sources come and go."""
    place, start = cursor.starts[0] if cursor and cursor.starts else (None, None)
    for source in sorted(sources, key=lambda source: _rank(source.place)):
        if not place or _rank(source.place) >= _rank(place):
            yield source, start if source.place == place else None


def _rank(place: Place) -> tuple[int, str, bool, str]:
    """Queues come before the parts that are none, whose names no queue can have."""
    return STATES.index(place.state), place.store, place.part[:1] == "\0", place.part
