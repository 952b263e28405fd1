"""Failures by job and exception. Other programs write the list too, so there is no index."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from jobpool.fleet.filters import fits, is_named
from jobpool.fleet.listing import STEP, is_past
from jobpool.fleet.refs import Cursor, GroupRef, Place, Position, Span, parse
from jobpool.fleet.stores import PAGE, Entry, Failures
from jobpool.fleet.types import FailureGroup, Filter, JobRow, Page

NEWEST = 10_000  # of each store, in one step
MOST_REQUESTS = 64  # which so many take only if they are very large
LONG_AGO = datetime.fromtimestamp(0, UTC)

Kind = tuple[str, str, str]  # engine, job, exception


class Run:
    """The failures of one kind in one source, as far as they have been read."""

    def __init__(self, source: Failures, newest: Entry) -> None:
        self.source, self.newest, self.oldest, self.count = source, newest, newest, 0

    def ends(self) -> tuple[JobRow, JobRow, Span]:
        source, newest, oldest = self.source, self.newest, self.oldest
        last = source.describe(newest)
        first = last if oldest is newest else source.describe(oldest)
        extent = newest.position.at, oldest.position.at, self.count
        keys, times = (source.key(newest), source.key(oldest)), (seconds(last), seconds(first))
        return last, first, Span(source.place, *extent, *keys, *times)


def seconds(row: JobRow) -> int | None:
    return int(row.at.timestamp()) if row.at else None


def step(sources: Sequence[Failures], where: Filter, cursor: Cursor | None) -> Page[FailureGroup]:
    """Group the next failures of each store."""
    if where.test:
        raise ValueError("failures cannot be grouped under a `test`, which no ref could hold")
    starts = dict(cursor.starts) if cursor else dict.fromkeys(s.place for s in sources)
    looked, runs = cursor.looked if cursor else 0, defaultdict[Kind, list[Run]](list)
    allowances = defaultdict[str, Allowance](lambda: Allowance(timed=bool(cursor)))
    rest: list[tuple[Place, Position | None]] = []
    for source in sources:
        if source.place not in starts:
            continue
        start, allowance = starts[source.place], allowances[source.place.store]
        own: dict[tuple[str, str], Run] = {}
        while most := allowance.next_request(source):
            chunk = source.read(start, most)
            _count(source, chunk.entries, where, own)
            allowance.failures -= len(chunk.entries)
            looked, start = looked + len(chunk.entries), chunk.next
            if start is None or is_past(source, chunk, where):
                break
        else:
            rest.append((source.place, start))
        for kind, run in own.items():
            runs[source.engine, *kind].append(run)

    stated = {
        name: value for name, value in msgspec.to_builtins(where).items() if value is not None
    }
    groups = [_group(kind, each, stated) for kind, each in runs.items()]
    groups.sort(key=lambda group: -group.count)
    total = max(sum(source.length or 0 for source in sources), looked)
    return Page(groups, looked, total, str(Cursor(looked, rest)) if rest else None)


def merged(groups: Iterable[FailureGroup]) -> list[FailureGroup]:
    """Join the groups of successive steps, the largest first."""
    joined: dict[Kind, FailureGroup] = {}
    for group in groups:
        kind = group.engine, group.job, group.exception
        if newer := joined.get(kind):
            ref, older = parse(newer.ref, GroupRef), parse(group.ref, GroupRef)
            ref = replace(ref, spans=ref.spans + older.spans)
            first = min(filter(None, (newer.first_seen, group.first_seen)), default=None)
            group = replace(newer, count=ref.count, first_seen=first, ref=str(ref))
        joined[kind] = group
    return sorted(joined.values(), key=lambda group: -group.count)


class Allowance:
    """How much of one store a step may still read.

    The newest of a list are quick to read. Deep in it, or where each failure has keys of its own,
    the step ends after a time.
    """

    def __init__(self, *, timed: bool) -> None:
        self.failures, self._requests, self._timed = NEWEST, 0, timed
        self._until = time.monotonic() + STEP

    def next_request(self, source: Failures) -> int:
        """How many failures it may ask for."""
        self._requests += 1
        if self._timed or not source.in_time_order:
            is_spent = self._requests > 1 and time.monotonic() > self._until
        else:
            is_spent = self._requests > MOST_REQUESTS
        return 0 if is_spent else min(self.failures, PAGE)


def _count(
    source: Failures, entries: list[Entry], where: Filter, runs: dict[tuple[str, str], Run]
) -> None:
    needs_rows = any(each is not None for each in (where.queue, where.id, where.since))
    needs_rows = needs_rows or bool(where.grep or where.text)
    for entry in entries:
        job, exception = kind = source.kind(entry)
        if where.exception not in (None, exception) or not is_named(job, where.job):
            continue
        if needs_rows and not fits(source.describe(entry), where):
            continue
        run = runs.get(kind) or runs.setdefault(kind, Run(source, entry))
        run.oldest, run.count = entry, run.count + 1


def _group(kind: Kind, runs: list[Run], where: dict[str, object]) -> FailureGroup:
    engine, job, exception = kind
    lasts, firsts, spans = zip(*(run.ends() for run in runs), strict=True)
    run, latest = max(zip(runs, lasts, strict=True), key=lambda pair: pair[1].at or LONG_AGO)
    ref = GroupRef(job, exception, where, list(spans))
    return FailureGroup(
        *(job, exception, engine, ref.count),
        first_seen=min(filter(None, (row.at for row in firsts)), default=None),
        last_seen=latest.at,
        error=latest.error or "",
        latest=run.source.with_ref(latest, run.newest).ref,
        ref=str(ref),
    )
