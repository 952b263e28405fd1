"""Finding again the failures that refs were made for, in a list that has changed since.

Failures are added at the top and removed anywhere, so each is at its position or below it. Where
it cannot be told whether one was counted, it is left out.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from jobpool.fleet.filters import failure_fits
from jobpool.fleet.refs import GroupRef, JobRef, Position, Span
from jobpool.fleet.stores import PAGE, Entry, Failures, Gist
from jobpool.fleet.types import Filter


class Wanted(NamedTuple):
    """A span of failures, and the group that they are of. Without one it is a single failure."""

    span: Span
    group: GroupRef | None


class Seen(NamedTuple):
    """An entry that may be a wanted one."""

    entry: Entry
    key: str
    gist: Gist


def wanted_by(ref: JobRef | GroupRef) -> list[Wanted]:
    if isinstance(ref, GroupRef):
        return [Wanted(span, ref) for span in ref.spans]
    if ref.place.state != "failed":
        raise ValueError(f"a {ref.place.state} job is no failure")
    at = ref.position.at
    return [Wanted(Span(ref.place, at, at, 1, ref.key, ref.key, ref.time, ref.time), None)]


def select(source: Failures, wanted: Sequence[Wanted]) -> tuple[list[Entry], list[Entry]]:
    """The failures that were named singly, and the others of the groups. No entry comes twice."""
    by_kind, by_key = _read(source, wanted)
    named, grouped = dict[int, Entry](), dict[int, Entry]()
    for span, group in sorted(wanted, key=lambda each: -each.span.top):
        if group:
            found = _members(source, by_kind[group.job, group.exception], span, group)
            grouped |= {entry.position.at: entry for entry in found}
        else:
            free = (e for e in by_key[span.newest] if e.position.at not in named)
            if entry := next((e for e in free if e.position.at <= span.top), None):
                named[entry.position.at] = entry
    return list(named.values()), [entry for at, entry in grouped.items() if at not in named]


def _read(
    source: Failures, wanted: Sequence[Wanted]
) -> tuple[dict[tuple[str, str], list[Seen]], dict[str, list[Entry]]]:
    """Pass once over all spans, from the top down, and keep what may be wanted."""
    by_kind = {(g.job, g.exception): list[Seen]() for _, g in wanted if g}
    by_key = defaultdict[str, list[Entry]](list)
    oldest = {span.oldest for span, _ in wanted}
    pending = sorted((span for span, _ in wanted), key=lambda span: span.top)
    begun: list[Span] = []
    start: Position | None = Position(pending[-1].top)
    while start and (pending or begun):
        if not begun:
            start = min(start, Position(pending[-1].top))
        entries, start = source.read(start, PAGE)
        for entry in entries:
            if (key := source.key(entry)) in oldest:
                by_key[key].append(entry)
            if by_kind and (gist := source.gist(entry))[:2] in by_kind:
                by_kind[gist[:2]].append(Seen(entry, key, gist))
        if start and entries:
            while pending and pending[-1].top > start.at:
                begun.append(pending.pop())
            time = source.gist(entries[-1]).second if source.in_time_order else None
            begun = [
                span
                for span in begun
                if start.at >= span.bottom
                or not (span.oldest in by_key or _before(time, span.first))
            ]
    return by_kind, by_key


def _members(source: Failures, seen: list[Seen], span: Span, group: GroupRef) -> list[Entry]:
    """Those between the span's ends. For an end that is gone, its time must do."""
    start = bisect_left(seen, -span.top, key=lambda each: -each.entry.position.at)
    where, members = msgspec.convert(group.where, Filter), list[Seen]()
    has_begun = any(each.key == span.newest for each in seen[start : start + 1])
    has_newest = has_begun or any(each.key == span.newest for each in seen[start:])
    end = 0
    for each in map(seen.__getitem__, range(start, len(seen))):
        if end and each.entry.position.at < span.bottom:
            break
        if not has_begun:
            time = None if has_newest else each.gist.second
            has_begun = each.key == span.newest or _before(time, span.last)
        if has_begun and (not group.where or failure_fits(source, each.entry, each.gist, where)):
            members.append(each)
            end = len(members) if each.key == span.oldest else end
    if end:
        del members[end:]
    else:
        members = [m for m in members if _before(span.first, m.gist.second)]
    if len(members) > span.size:  # a removal while it was read shows some twice
        distinct = list({each.key: each for each in members}.values())
        members = distinct if len(distinct) >= span.size else members
    return [each.entry for each in members[: span.size]]


def _before(earlier: int | None, later: int | None) -> bool:
    return earlier is not None and later is not None and earlier < later
