"""What the fleet needs of each engine's store, and of the sequences of jobs in it."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from jobpool.fleet.refs import JobRef, Place, Position, QueueRef
from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue.client import Client
from jobpool.queue.connection import Argument
from jobpool.queue.status import State

# An action counts its jobs by what came of them: one of these, or why they were left.
Tally = Counter[str]
DONE, GONE = "done", "gone"

ID_HELD = "a job with the same id waits or runs"
BROKEN_QUEUE = "the queue's key in Redis is not a list"
INCOMPLETE = "the record has no job, or no queue (name one with `jobpool failed retry --to`)"
RETRIED = "already retried from a dashboard"


PAGE = 500  # jobs or queues in one request

T = TypeVar("T")


def paged(names: list[str]) -> list[list[str]]:
    return [names[start : start + PAGE] for start in range(0, len(names), PAGE)]


def in_pages(
    run: Callable[..., bytes],
    jobs: Sequence[T],
    arguments: Callable[[T], Sequence[Argument]],
    meanings: Mapping[str, str],
) -> list[str]:
    """Pass jobs to a script that answers with a letter for each that it has got to."""
    results: list[str] = []
    while page := jobs[len(results) : len(results) + PAGE]:
        letters = run(*chain.from_iterable(map(arguments, page)))
        results += map(meanings.__getitem__, letters.decode())
    return results


class Entry(NamedTuple):
    """One job as its source has read it."""

    position: Position
    data: Any


class Chunk(NamedTuple):
    """What one bounded request has read, and where the next begins. That is None at the end."""

    entries: list[Entry]
    next: Position | None


class Source:
    """A sequence of jobs in one state. Others may change it between any two requests."""

    def __init__(self, store: "Store", place: Place, length: int | None = None) -> None:
        self.engine, self.client, self.place, self.length = (
            store.engine,
            store.client,
            place,
            length,
        )

    def read(self, start: Position | None, most: int) -> Chunk:
        raise NotImplementedError

    def describe(self, entry: Entry) -> JobRow:
        """Its row, but for the ref, which a search needs only of what it finds."""
        raise NotImplementedError

    def key(self, entry: Entry) -> str:
        raise NotImplementedError

    def detail(self, entry: Entry) -> JobDetail:
        raise NotImplementedError

    def near(self, position: Position) -> Position | None:
        """Where one request should begin to find an entry that has shifted from this position."""
        return None

    def ref(self, row: JobRow, entry: Entry) -> JobRef:
        time = int(row.at.timestamp()) if row.at and row.state == "failed" else None
        return JobRef(self.place, entry.position, self.key(entry), row.run, row.queue, time)

    def with_ref(self, row: JobRow, entry: Entry) -> JobRow:
        return replace(row, ref=str(self.ref(row, entry)))

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        """They come with the last position first. Returns what came of each."""
        return ["it has ended"] * len(refs)

    def run_now(self, refs: Sequence[JobRef]) -> list[str]:
        return ["only a scheduled job can be run now"] * len(refs)


class Gist(NamedTuple):
    """What failures are grouped and mostly filtered by. It is quicker to read than a row."""

    job: str
    exception: str
    queue: str
    at: datetime | None

    @property
    def second(self) -> int | None:
        return int(self.at.timestamp()) if self.at else None


class Failures(Source):
    """Failures, newest first. `Position.at` counts from the oldest, so it can only go down."""

    in_time_order = True

    def gist(self, entry: Entry) -> Gist:
        raise NotImplementedError

    def near(self, position: Position) -> Position:
        return position

    def was_retried(self, entry: Entry) -> bool:
        """Resque's dashboard enqueues the job again but keeps the record."""
        return False

    def retry(self, entries: Sequence[Entry], to: str | None) -> Tally:
        raise NotImplementedError

    def delete(self, entries: Sequence[Entry]) -> Tally:
        raise NotImplementedError


class Backlog(NamedTuple):
    """The jobs that wait in one queue."""

    ref: QueueRef
    oldest: float | None
    limited: int = 0  # of them, those that a limit holds back


class Store:
    """One engine's jobs on one Redis."""

    def __init__(self, name: str, engine: str, client: Client) -> None:
        self.name, self.engine, self.client = name, engine, client

    def backlogs(self, also: Collection[str]) -> list[Backlog]:
        """Of the queues that it lists, and of these."""
        raise NotImplementedError

    def sources(self, state: State, also: Collection[str], only: str | None) -> list[Source]:
        """Those that have jobs, with their lengths. It may leave out other queues than `only`."""
        raise NotImplementedError

    def source(self, place: Place) -> Source:
        raise NotImplementedError

    def own_pause(self) -> str | None:
        """The engine's own switch that stops all its queues, if that is on."""
        raise NotImplementedError

    def look_up(self, id: str) -> JobDetail | None:
        """A job that can be found without a search."""
        raise NotImplementedError

    def cancel_by_id(self, id: str, *, search: bool) -> str | None:
        """What came of it, if the store has found the job in a way of its own."""
        return None

    def clear(self, ref: QueueRef) -> int:
        """Delete the jobs that still wait of those. Returns how many."""
        raise NotImplementedError
