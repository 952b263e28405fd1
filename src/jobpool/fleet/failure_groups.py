"""Failures by job and exception. Other programs write the list too, so there is no index."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from jobpool.fleet.filters import failure_fits, needs_rows
from jobpool.fleet.listing import STEP, is_past
from jobpool.fleet.refs import Cursor, GroupRef, Place, Position, Span, parse
from jobpool.fleet.stores import PAGE, Entry, Failures
from jobpool.fleet.types import FailureGroup, Filter, Page

NEWEST = 10_000  # of each store, in one step
MOST_REQUESTS = 64  # which so many take only if they are very large

Kind = tuple[str, str, str]  # engine, job, exception


class Members:
    """The failures of one kind in one source, as far as they have been read."""

    def __init__(self, source: Failures, newest: Entry) -> None:
        self.source, self.newest, self.oldest, self.count = source, newest, newest, 0

    def span(self) -> Span:
        source, ends = self.source, (self.newest, self.oldest)
        top, bottom = (entry.position.at for entry in ends)
        (newest, oldest), (last, first) = map(source.key, ends), map(source.gist, ends)
        return Span(
            source.place, top, bottom, self.count, newest, oldest, last.second, first.second
        )


def step(sources: Sequence[Failures], where: Filter, cursor: Cursor | None) -> Page[FailureGroup]:
    """Group the next failures of each store."""
    if where.test:
        raise ValueError("failures cannot be grouped under a `test`, which no ref could hold")
    starts = dict(cursor.starts) if cursor else dict.fromkeys(s.place for s in sources)
    looked, members = cursor.looked if cursor else 0, defaultdict[Kind, list[Members]](list)
    is_slow = bool(cursor) or needs_rows(where)
    allowances = defaultdict[str, Allowance](lambda: Allowance(timed=is_slow))
    rest: list[tuple[Place, Position | None]] = []
    for source in sources:
        if source.place not in starts:
            continue
        start, allowance = starts[source.place], allowances[source.place.store]
        found: dict[tuple[str, str], Members] = {}
        while most := allowance.next_request(source):
            chunk = source.read(start, most)
            _count(source, chunk.entries, where, found)
            allowance.failures -= len(chunk.entries)
            looked, start = looked + len(chunk.entries), chunk.next
            if start is None or is_past(source, chunk, where):
                break
        else:
            rest.append((source.place, start))
        for kind, own in found.items():
            members[source.engine, *kind].append(own)

    stated = {
        name: value for name, value in msgspec.to_builtins(where).items() if value is not None
    }
    groups = [_group(kind, each, stated) for kind, each in members.items()]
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

    The newest of a list are quick to read. Deep in it, under a search, or where each failure has
    keys of its own, the step ends after a time.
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
    source: Failures, entries: list[Entry], where: Filter, members: dict[tuple[str, str], Members]
) -> None:
    is_filtered = where != Filter()
    for entry in entries:
        gist = source.gist(entry)
        if is_filtered and not failure_fits(source, entry, gist, where):
            continue
        kind = gist[:2]
        own = members.get(kind) or members.setdefault(kind, Members(source, entry))
        own.oldest, own.count = entry, own.count + 1


def _group(kind: Kind, members: list[Members], where: dict[str, object]) -> FailureGroup:
    engine, job, exception = kind
    ref = GroupRef(job, exception, where, [own.span() for own in members])
    own = max(zip(members, ref.spans, strict=True), key=lambda pair: pair[1].last or 0)[0]
    latest = own.source.describe(own.newest)
    firsts = (own.source.gist(own.oldest).at for own in members)
    return FailureGroup(
        *(job, exception, engine, ref.count),
        first_seen=min(filter(None, firsts), default=None),
        last_seen=latest.at,
        error=latest.error or "",
        latest=own.source.with_ref(latest, own.newest).ref,
        ref=str(ref),
    )
