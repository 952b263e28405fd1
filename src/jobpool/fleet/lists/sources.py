"""The waiting, scheduled, running and finished jobs of a store of lists."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

from jobpool.fleet.lists import rows, scripts
from jobpool.fleet.lists.dialects import dialect_of
from jobpool.fleet.refs import JobRef, Place, Position
from jobpool.fleet.stores import BROKEN_QUEUE, DONE, GONE, Chunk, Entry, Source, Store, in_pages
from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue.cancel import cancel
from jobpool.queue.connection import Argument
from jobpool.queue.keys import glob_for, queue_of
from jobpool.queue.limits import PAGE as LANES
from jobpool.queue.limits import in_words
from jobpool.queue.scripts import READ_LIMITS
from jobpool.queue.search import PAGE, claims_of

TOO_FAR = "it lies too far inside its queue"
PARKED = "\0"  # begins the part of a place that names the lanes of one limit for one queue
LETTERS = {"d": DONE, "g": GONE, "b": BROKEN_QUEUE, "f": TOO_FAR}


class Stored(NamedTuple):
    """A job's bytes, and what its place says of it."""

    raw: bytes
    queue: str
    more: dict[str, Any] = {}  # noqa: RUF012 - fields of its row


class Jobs(Source):
    """A source whose entries are `Stored`."""

    def __init__(self, store: Store, place: Place, length: int | None = None) -> None:
        super().__init__(store, place, length)
        self.dialect = dialect_of(self.client)

    def describe(self, entry: Entry) -> JobRow:
        raw, queue, more = entry.data
        fields = self.dialect.fields_of(raw) | more
        return JobRow(
            **fields, state=self.place.state, engine=self.engine, queue=queue, size=len(raw)
        )

    def key(self, entry: Entry) -> str:
        return rows.digest(entry.data.raw)

    def detail(self, entry: Entry) -> JobDetail:
        row = self.with_ref(self.describe(entry), entry)
        return rows.detail_of(self.client, row, entry.data.raw)

    def _not_cancelled(self, entries: list[Entry]) -> list[Entry]:
        """One that was cancelled deep in a list stays there, marked, until a worker meets it."""
        marks = self.client.keys.cancelled
        if not (entries and self.client.call("EXISTS", marks)):
            return entries
        found = self.client.call("HMGET", marks, *(self.describe(each).run for each in entries))
        return [each for each, mark in zip(entries, found, strict=True) if not mark]

    def _take(
        self,
        name: str,
        head: Sequence[Argument],
        refs: Sequence[JobRef],
        arguments: Callable[[JobRef], Sequence[Argument]],
    ) -> list[str]:
        script = scripts.removing(name, self.dialect.format.lua)
        return in_pages(
            lambda *page: self.client.run(script, *head, *page), refs, arguments, LETTERS
        )


class Waiting(Jobs):
    """One list of a queue, the next job first. A position counts the claimed jobs too."""

    def read(self, start: Position | None, most: int) -> Chunk:
        at = start.at if start else 0
        first, more, items = self.client.run(scripts.READ_LIST, *self._list, at, 1, most)
        queue = queue_of(self.place.part)
        entries = [Entry(Position(n), Stored(raw, queue)) for n, raw in enumerate(items, first)]
        return Chunk(self._not_cancelled(entries), Position(first + len(items)) if more else None)

    def near(self, position: Position) -> Position:
        return Position(max(position.at - 400, 0))

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return self._cancel(refs, *self._list, "")

    def _cancel(self, refs: Sequence[JobRef], *where: Argument) -> list[str]:
        results = self._take("cancel_waiting", where, refs, lambda ref: (ref.position.at, ref.key))
        for number, ref in enumerate(refs):
            if results[number] == TOO_FAR and ref.run and self.dialect.has_records:
                results[number] = DONE if cancel(self.client, ref.run, "", ref.queue) else GONE
        return results

    @property
    def _list(self) -> tuple[str, str, str]:
        dialect, name = self.dialect, self.place.part
        return dialect.format.queue_key(self.client.keys, name), dialect.first_end, name


class Parked(Waiting):
    """The lanes of one limit for one queue. A position adds a ZSCAN's cursor and a lane."""

    def read(self, start: Position | None, most: int) -> Chunk:
        at, cursor, lane = start or Position(0)
        lanes = self.client.keys.lanes + self.place.part.removeprefix(PARKED)
        following, flat = self.client.call("ZSCAN", lanes, cursor, "COUNT", LANES)
        names = sorted(name for name in map(bytes.decode, flat[::2]) if name >= lane)
        at = at if names[:1] == [lane] else 0
        pages = self.client.run(READ_LIMITS, "jobs", self._queue, at, *names) if names else []
        entries, rest = list[Entry](), None
        for name, (obstacle, has_more, first, jobs) in zip(names, pages, strict=False):
            more = {"why": f"it waits for {in_words(name.encode(), obstacle)}"}
            entries += [
                Entry(Position(n, cursor, name), Stored(raw, queue_of(self._queue), more))
                for n, raw in enumerate(jobs, first)
            ]
            rest = Position(first + len(jobs), cursor, name) if has_more else None
        if not rest and names[len(pages) :]:
            rest = Position(0, cursor, names[len(pages)])
        elif not rest and int(following):
            rest = Position(0, int(following))
        return Chunk(self._not_cancelled(entries), rest)

    def near(self, position: Position) -> Position:
        return position._replace(at=max(position.at - 400, 0))

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        by_lane, results = defaultdict[str, list[JobRef]](list), dict[JobRef, str]()
        for ref in refs:
            by_lane[f"{ref.position.id}:{self._queue}"].append(ref)
        for lane, own in by_lane.items():
            where = self.client.keys.parked + lane, "left", "", lane
            results.update(zip(own, self._cancel(own, *where), strict=True))
        return [results[ref] for ref in refs]

    @property
    def _queue(self) -> str:
        return self.place.part.partition(":")[2]


class Scheduled(Jobs):
    """The delayed jobs, the next first. A position is a due time, and a place among its jobs."""

    def read(self, start: Position | None, most: int) -> Chunk:
        due, skip, _ = start or Position(0)
        places, items = self.client.run(scripts.READ_DELAYED, due, skip, most)
        positions, entries = [Position(*place) for place in places], []
        for position, item in zip(positions, items, strict=False):
            name, _, raw = item.partition(b"\0")
            queue = queue_of(name.decode(errors="backslashreplace"))
            more = {"at": rows.moment(position.at)}
            entries.append(Entry(position, Stored(raw, queue, more)))
        return Chunk(
            self._not_cancelled(entries), positions[-1] if positions[len(items) :] else None
        )

    def near(self, position: Position) -> Position:
        return Position(position.at, max(position.skip - 400, 0))

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return self._take("take_delayed", ["cancel"], refs, _due_skip_and_key)

    def run_now(self, refs: Sequence[JobRef]) -> list[str]:
        action = "run without eta" if self.engine == "celery" else "run"  # or it would come back
        return self._take("take_delayed", [action], refs, _due_skip_and_key)


def _due_skip_and_key(ref: JobRef) -> tuple[int, int, str]:
    return ref.position.at, ref.position.skip, ref.key


class Running(Jobs):
    """The jobs that workers hold. A position is a ticket and its worker."""

    @cached_property
    def claims(self) -> list[tuple[str, int]]:
        workers = self.client.call("ZRANGE", self.client.keys.leases, 0, -1)
        claims = self.client.borrow(claims_of, workers)
        return sorted((worker.decode(), int(ticket)) for worker, ticket in claims)

    def read(self, start: Position | None, most: int) -> Chunk:
        left = [claim for claim in self.claims if not start or claim >= (start.id, start.at)]
        entries, read = [], 0
        for worker, claims in groupby(left[:most], key=lambda claim: claim[0]):
            tickets = [ticket for _, ticket in claims]
            held = self.client.run(self.dialect.format.read_held, worker, *tickets)
            found = zip(tickets, held, strict=False)
            entries += [self._entry(worker, ticket, text) for ticket, (text, _) in found if text]
            read += len(held)
            if len(held) < len(tickets) or sum(len(each.data.raw) for each in entries) > 2**20:
                break
        return Chunk(entries, Position(left[read][1], id=left[read][0]) if left[read:] else None)

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return [self.dialect.stop(self.client, ref) for ref in refs]

    def _entry(self, worker: str, ticket: int, text: bytes) -> Entry:
        second, name, raw = text.split(b"\0", 2)
        more = {"at": rows.moment(int(second) * 1e6), "worker": worker}
        queue = queue_of(name.decode(errors="backslashreplace"))
        return Entry(Position(ticket, id=worker), Stored(raw, queue, more))


class Finished(Jobs):
    """The records in one final state, in no order. A position is a SCAN's cursor, and a skip."""

    def read(self, start: Position | None, most: int) -> Chunk:
        cursor, skip, _ = start or Position(0)
        pattern = glob_for(self.client.keys.record)
        following, keys = self.client.call("SCAN", cursor, "MATCH", pattern, "COUNT", PAGE)
        found = self.client.run(scripts.READ_FINISHED, self.place.state, *keys[skip:])
        entries = [
            Entry(Position(cursor, number), self._stored(*fields))
            for number, fields in enumerate(found, skip)
            if fields
        ]
        if skip + len(found) < len(keys):
            return Chunk(entries, Position(cursor, skip + len(found)))
        return Chunk(entries, Position(int(following)) if int(following) else None)

    def _stored(self, raw: bytes, queue: bytes, finished: bytes) -> Stored:
        return Stored(raw, queue.decode(), {"at": rows.moment(int(finished))})
