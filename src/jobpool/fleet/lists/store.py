"""The native queue, or Celery's broker, as a store."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from jobpool.fleet.lists import rows, scripts
from jobpool.fleet.lists.dialects import dialect_of
from jobpool.fleet.lists.failures import Failed
from jobpool.fleet.lists.held_back import CLOSING, REPLACING, HeldBack
from jobpool.fleet.lists.sources import PARKED, Finished, Parked, Running, Scheduled, Waiting
from jobpool.fleet.refs import JobRef, Place, Position, QueueRef
from jobpool.fleet.stores import DONE, GONE, Backlog, Source, Store, paged
from jobpool.fleet.types import JobDetail
from jobpool.queue.admin import Admin
from jobpool.queue.cancel import cancel
from jobpool.queue.client import Client
from jobpool.queue.connection import Connection
from jobpool.queue.format import format_of
from jobpool.queue.keys import SUFFIX, queue_of
from jobpool.queue.limits import Limits
from jobpool.queue.search import find, look_up
from jobpool.queue.status import State, read_status

SOURCES = {"waiting": Waiting, "scheduled": Scheduled, "running": Running, "failed": Failed}
SCAN_TIME = 0.05
PRIORITIES = "", *(f"{SUFFIX}\x06\x16{step}" for step in (3, 6, 9))  # kombu's default lists


class ListState(NamedTuple):
    """One list of a queue, at a time in microseconds."""

    name: str
    length: int
    claimed: int
    first_due: int
    time: int


class ListStore(Store):
    """Queues in a `Format`, with our delayed jobs, claims, records and failed list."""

    def __init__(self, name: str, engine: str, client: Client) -> None:
        super().__init__(name, engine, client)
        self.format, self._has_records = format_of(client.keys), dialect_of(client).has_records

    def backlogs(self, also: Collection[str]) -> list[Backlog]:
        by_queue = defaultdict[str, list[ListState]](list)
        parked = Limits(self.client).parked_counts()
        for each in self._lists({*also, *parked}):
            by_queue[queue_of(each.name)].append(each)
        return [self._backlog(name, lists, parked.get(name, 0)) for name, lists in by_queue.items()]

    def sources(self, state: State, also: Collection[str], only: str | None) -> list[Source]:
        place, call, keys = Place(self.name, state), self.client.call, self.client.keys
        if state == "waiting":
            return list(self._waiting(also, only))
        source = self.source(place)
        if isinstance(source, Running):
            source.length = len(source.claims)
        elif state == "scheduled":
            source.length = call("ZCARD", keys.delayed)
        elif state == "failed":
            source.length = call("LLEN", keys.failed)
        elif not self._has_records:
            return []
        return [] if source.length == 0 else [source]

    def source(self, place: Place) -> Source:
        if place.state == "waiting" and place.part in (CLOSING, REPLACING):
            return HeldBack(self, place)
        if place.state == "waiting" and place.part.startswith(PARKED):
            return Parked(self, place)
        return SOURCES.get(place.state, Finished)(self, place)

    def own_pause(self) -> str | None:
        key = self.client.keys.pause_all
        is_on = (self.client.attempt("GET", key) or b"").strip().lower() == b"true"
        return f"the key {key} in Redis" if is_on else None

    def look_up(self, id: str) -> JobDetail | None:
        found = look_up(self.client, id)
        status = read_status(self.client, found.run) if found and found.keep else None
        if not status:
            return None
        detail = rows.of_status(status, self.engine)
        if status.state == "failed":  # whose ref only the failed list can give
            return detail
        place = Place(self.name, status.state, status.queue if status.state == "waiting" else "")
        due = status.due_at.timestamp() if status.due_at and status.state == "scheduled" else 0
        ref = JobRef(place, Position(round(due * 1e6)), "", status.run, status.queue)
        return replace(detail, job=replace(detail.job, ref=str(ref)))

    def cancel_by_id(self, id: str, *, search: bool) -> str | None:
        if not (job := (find if search else look_up)(self.client, id)):
            return None
        return DONE if cancel(self.client, job.run, job.id, job.queue) else GONE

    def clear(self, ref: QueueRef) -> int:
        script, left, ended = scripts.removing("clear", self.format.lua), ref.count, 0
        # Any list on Celery's broker could pass for a queue, so there it must be a known one.
        known = None if self._has_records else set(self._names(()))
        lists = [(name, "", end.at) for name, end in ref.ends if known is None or name in known]
        for where in chain(lists, self._lanes(ref.queue)):
            while left and (letters := self.client.run(script, *where, ref.time, left)):
                left, ended = left - len(letters), ended + letters.count(b"d")
        return ended

    def _lanes(self, queue: str) -> Iterator[tuple[str, str, int]]:
        limits = Limits(self.client)
        for name in {each.queue for each in limits.backlogs() if queue_of(each.queue) == queue}:
            lanes = chain(limits.lanes_in_turn(name), chain.from_iterable(limits.lanes_of(name)))
            yield from ((name, lane.decode(), 0) for lane in lanes)

    def _waiting(self, also: Collection[str], only: str | None) -> Iterator[Source]:
        names = [name for name in self._names(also) if only in (None, queue_of(name))]
        keys = [self.format.queue_key(self.client.keys, name) for name in names]
        lengths = self.client.borrow(Connection.run_each, scripts.LENGTHS, paged(keys))
        for name, length in zip(names, chain(*lengths), strict=True):
            if length:
                yield Waiting(self, Place(self.name, "waiting", name), length)
        for lanes in Limits(self.client).backlogs():
            if only in (None, queue_of(lanes.queue)):
                yield Parked(
                    self, Place(self.name, "waiting", PARKED + lanes.name.decode()), lanes.jobs
                )
        for part in (CLOSING, REPLACING):
            source = HeldBack(self, Place(self.name, "waiting", part), 0)  # no queue counts them
            if self.client.call("EXISTS", source.redis_key):
                yield source

    def _names(self, also: Collection[str]) -> list[str]:
        listed = self.client.call("SMEMBERS", self.client.keys.queues)
        if not listed and self.engine == "celery":  # whose queues only a pool lists
            declared = Admin(self.client).scan_celery_queues(SCAN_TIME)
            also = [*also, *(queue + suffix for queue in declared for suffix in PRIORITIES)]
        return list({*also, *(name.decode(errors="backslashreplace") for name in listed)})

    def _lists(self, also: Collection[str]) -> Iterator[ListState]:
        states = self.format.list_states(self.client.run, self._names(also))
        for name, time, length, claimed, due in states:
            yield ListState(name, length, max(claimed, 0), due, time)

    def _backlog(self, queue: str, lists: list[ListState], parked: int) -> Backlog:
        count, oldest, ends = parked, None, []
        for name, length, claimed, due, time in lists:
            if length:
                count += length
                ends.append((name, Position(claimed + length)))
            if due:
                oldest = max((time - due) / 1e6, oldest or 0)
        return Backlog(QueueRef(self.name, queue, count, time, ends), oldest, parked)
