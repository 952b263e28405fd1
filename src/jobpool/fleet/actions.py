"""Acting on the jobs and failures that refs name, although these may have moved."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from jobpool.fleet import selection
from jobpool.fleet.known_stores import KnownStores
from jobpool.fleet.refs import GroupRef, JobRef, Place, Position
from jobpool.fleet.stores import GONE, PAGE, RETRIED, Entry, Failures, Source, Store, Tally
from jobpool.queue.status import State

Action = Literal["cancel", "run_now"]

# Where an action looks for a job that is not near its position.
LATER_STATES: dict[Action, tuple[State, ...]] = {
    "cancel": ("running", "scheduled", "waiting"),
    "run_now": ("scheduled",),
}
SEARCH_FOR, MORE_FOR_EACH = 0.5, 0.001  # seconds in each source


def on_jobs(stores: KnownStores, refs: Sequence[JobRef], action: Action) -> Tally:
    by_place, tally = defaultdict[Place, list[JobRef]](list), Tally()
    for ref in dict.fromkeys(refs):
        by_place[ref.place].append(ref)
    for place, own in by_place.items():
        store = stores.named(place.store)
        source = store.source(place)
        results = _apply(source, own, action)
        if missed := [ref for ref in own if results[ref] == GONE]:
            results |= _follow(store, source, missed, action)
        tally.update(results.values())
    return tally


def retry(stores: KnownStores, refs: Sequence[JobRef | GroupRef], to: str | None) -> Tally:
    def act(source: Failures, named: list[Entry], grouped: list[Entry]) -> Tally:
        fresh = [entry for entry in grouped if not source.was_retried(entry)]
        return source.retry(named + fresh, to) + Tally({RETRIED: len(grouped) - len(fresh)})

    return _on_failures(stores, refs, act)


def delete(stores: KnownStores, refs: Sequence[JobRef | GroupRef]) -> Tally:
    return _on_failures(stores, refs, lambda source, named, grouped: source.delete(named + grouped))


def _on_failures(
    stores: KnownStores,
    refs: Sequence[JobRef | GroupRef],
    act: Callable[[Failures, list[Entry], list[Entry]], Tally],
) -> Tally:
    by_place, tally = defaultdict[Place, list[selection.Wanted]](list), Tally()
    for ref in refs:
        for wanted in selection.wanted_by(ref):
            by_place[wanted.span.place].append(wanted)
    for place, all_wanted in by_place.items():
        source = stores.named(place.store).source(place)
        if not isinstance(source, Failures):
            raise ValueError(f"a {place.state} job is no failure")
        tally += act(source, *selection.select(source, all_wanted))
    tally[GONE] += max(sum(ref.count for ref in refs) - tally.total(), 0)
    return tally


def _apply(source: Source, refs: list[JobRef], action: Action) -> dict[JobRef, str]:
    """The last first, so that taking out one job moves none that is still to come."""
    refs = sorted(refs, key=lambda ref: ref.position, reverse=True)
    return dict(zip(refs, getattr(source, action)(refs), strict=True))


def _follow(store: Store, own: Source, missed: list[JobRef], action: Action) -> dict[JobRef, str]:
    """Act on jobs that were not at their positions, as far as a short search finds them."""
    results: dict[JobRef, str] = {}
    if action == "cancel":
        tracked = ((ref, store.cancel_by_id(ref.run, search=False)) for ref in missed if ref.run)
        results = {ref: result for ref, result in tracked if result}
    left = {ref.run or ref.key: ref for ref in missed if ref not in results}
    for source, start in _further(store, own, missed, action):
        if not left:
            break
        found = dict(_search(source, start, left))
        results |= {found[new]: result for new, result in _apply(source, [*found], action).items()}
    return results


def _further(
    store: Store, own: Source, missed: list[JobRef], action: Action
) -> Iterator[tuple[Source, Position | None]]:
    if near := own.near(min(ref.position for ref in missed)):
        yield own, near
    queues = {ref.queue for ref in missed}
    only = queues.pop() if len(queues) == 1 else None
    for state in LATER_STATES[action]:
        yield from ((source, None) for source in store.sources(state, (), only))


def _search(
    source: Source, start: Position | None, left: dict[str, JobRef]
) -> Iterator[tuple[JobRef, JobRef]]:
    """Take from `left` each job that is found, and yield its new ref with the old."""
    until = time.monotonic() + SEARCH_FOR + MORE_FOR_EACH * len(left)
    while left and time.monotonic() < until:
        entries, start = source.read(start, PAGE)
        for entry in entries:
            row = source.describe(entry)
            if old := left.pop(row.run or source.key(entry), None):
                yield source.ref(row, entry), old
        if start is None:
            return
