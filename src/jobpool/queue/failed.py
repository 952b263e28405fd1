"""Resque's failed list, which workers append to and dashboards remove from at any moment."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum

from jobpool.queue import outcome, payload, scripts
from jobpool.queue.enqueuer import BATCH_BYTES
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure_record import UTC_TIME, FailureRecord
from jobpool.queue.link import Argument
from jobpool.queue.store import Store

PAGE = 500

# What remove.lua is to enqueue: queue, job, whether its due time is left open, id, run.
Sequel = tuple[Argument, Argument, int, str, str]
NO_SEQUEL: Sequel = ("", "", 0, "", "")


class Fate(StrEnum):
    REMOVED = "r"
    GONE = "g"  # somebody else was quicker
    ID_HELD = "h"
    BROKEN_QUEUE = "b"
    INCOMPLETE = "i"  # the record names no job, or no queue


class FailedList:
    def __init__(self, store: Store) -> None:
        self.store, self.key = store, f"{store.prefix}failed"

    def __len__(self) -> int:
        return int(self.store.call("LLEN", self.key))

    def newest_first(self) -> Iterator[FailureRecord]:
        """In this direction a removal meanwhile may show a record twice, but hides none."""
        for end in range(len(self), 0, -PAGE):
            page = self._page(max(end - PAGE, 0), end)
            yield from (record for record in reversed(page) if record.raw)

    def retry(self, records: Sequence[FailureRecord], queue: str | None = None) -> Counter[Fate]:
        """Move their jobs to the end of their queues, or of `queue`, as if newly enqueued."""
        return self._remove(records, lambda record: _sequel(record, queue))

    def clear(self, records: Sequence[FailureRecord]) -> int:
        removed = self._remove(records, lambda _: NO_SEQUEL)[Fate.REMOVED]
        self.store.call("LREM", self.key, 0, "")  # blanks that a dashboard's removal left behind
        return removed

    def expire(self, age: float) -> bool:
        """Drop a page of failures older than `age`. Returns whether there may be more."""
        limit, old, start, size = self.store.now() - age, list[FailureRecord](), 0, 1
        while len(old) < PAGE and (page := self._page(start, start + size)):
            for record in page:
                failed_by = record.read().failed_by
                if failed_by is not None and failed_by > limit:
                    self._remove(old, lambda _: NO_SEQUEL)
                    return False
                if failed_by is not None or not record.raw:  # one of unknown age stays
                    old.append(record)
            start, size = start + size, PAGE
        self._remove(old, lambda _: NO_SEQUEL)
        return len(old) >= PAGE

    def admit_misdirected(self) -> None:
        """Record the items of resque-scheduler's that promote.lua found no queue for."""
        failed_at = time.strftime(UTC_TIME, time.gmtime(self.store.now()))
        why = BadPayload("a delayed item of resque-scheduler's names no queue that can take it")
        for item in self.store.call("LRANGE", f"{self.store.prefix}jobpool:misdirected", 0, PAGE):
            rest = outcome.unreadable(outcome.Claim("housekeeper:0:-", 0, "", item), why).data
            self.store.run(
                scripts.MISDIRECTED, item, f'{{"failed_at":"{failed_at}",'.encode() + rest
            )

    def _page(self, start: int, end: int) -> list[FailureRecord]:
        page = self.store.call("LRANGE", self.key, start, end - 1)
        return [FailureRecord(index, raw) for index, raw in enumerate(page, start)]

    def _remove(
        self, records: Sequence[FailureRecord], sequel_of: Callable[[FailureRecord], Sequel | None]
    ) -> Counter[Fate]:
        fates = Counter[Fate]()
        for batch in _batches(sorted(records, key=lambda record: record.index)):
            shift = fates[Fate.REMOVED] + fates[Fate.GONE]
            arguments: list[Argument] = []
            for record in batch:
                if sequel := sequel_of(record):
                    arguments += (record.index - shift, record.raw, *sequel)
                else:
                    fates[Fate.INCOMPLETE] += 1
            fates.update(map(Fate, self.store.run(scripts.REMOVE, *arguments).decode()))
        return fates


def _batches(records: list[FailureRecord]) -> Iterator[list[FailureRecord]]:
    """Small enough that no script holds up the workers."""
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(record.raw)
        if end - start == PAGE or size >= BATCH_BYTES or end == len(records):
            yield records[start:end]
            start, size = end, 0


def _sequel(record: FailureRecord, queue: str | None) -> Sequel | None:
    fields = record.read()
    job, queue = fields.job, queue or fields.text("queue")
    if job is None or not queue:
        return None
    try:
        meta = payload.read(job).meta
    except BadPayload:
        meta = payload.Meta()
    if meta == payload.Meta():  # another producer's, which may look for these very bytes
        return queue, job, 0, "", ""
    fresh = payload.Meta(meta.run or payload.new_run(), meta.id, meta.keep)
    return queue, payload.rewrite_open(job, fresh), 1, fresh.id, fresh.run
