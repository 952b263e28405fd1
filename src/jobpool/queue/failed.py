"""Resque's failed list, which workers append to and dashboards remove from at any moment."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from functools import cache

from jobpool.queue import outcomes, payload, scripts
from jobpool.queue.batches import Batches
from jobpool.queue.claims import Claim
from jobpool.queue.client import Client
from jobpool.queue.connection import Argument
from jobpool.queue.enqueuer import CHUNK_BYTES
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure import UTC_TIME, FailureRecord
from jobpool.queue.format import RESQUE, Format, format_of
from jobpool.queue.keys import SUFFIX

PAGE = 500
LONGEST_SWEPT = 100_000

# What remove_failures.lua is to enqueue: queue, job, whether its due time is left open, id, run.
Requeue = tuple[Argument, Argument, int, str, str]
NO_REQUEUE: Requeue = ("", "", 0, "", "")


class Removal(StrEnum):
    """What came of trying to take one record off the list."""

    REMOVED = "r"
    GONE = "g"  # somebody else was quicker
    ID_HELD = "h"
    BROKEN_QUEUE = "b"
    INCOMPLETE = "i"  # the record names no job, or no queue


class FailedList:
    """Reads, retries and removes failures, in bounded steps."""

    def __init__(self, client: Client) -> None:
        self.client, self.key, self._format = client, client.keys.failed, format_of(client.keys)

    def __len__(self) -> int:
        return int(self.client.call("LLEN", self.key))

    def newest_first(self) -> Iterator[FailureRecord]:
        """In this direction a removal meanwhile may show a record twice, but hides none."""
        index = len(self) - 1
        while index >= 0:
            page = self._page(index, -1)
            yield from (record for record in page if record.raw)
            index = index - len(page) if page else min(index, len(self)) - 1

    def retry(self, records: Sequence[FailureRecord], queue: str | None = None) -> Counter[Removal]:
        """Move their jobs to the end of their queues, or of `queue`, as if newly enqueued."""
        takes_back = cache(Batches(self.client).takes_back)
        return self._remove(
            records, lambda record: _requeue(record, queue, self._format, takes_back)
        )

    def clear(self, records: Sequence[FailureRecord]) -> int:
        removed = self._remove(records, lambda _: NO_REQUEUE)[Removal.REMOVED]
        if len(self) <= LONGEST_SWEPT:  # of blanks that a dashboard's removal left behind
            self.client.call("LREM", self.key, 0, "")
        return removed

    def expire(self, age: float) -> bool:
        """Drop a page of failures older than `age`. Returns whether there may be more."""
        now, start = self.client.now(), 0
        first = self.client.call("LINDEX", self.key, 0)  # most often, it alone has to be read
        page = [] if first is None else [FailureRecord(0, first)]
        while page:
            old, ended = [], False
            for record in page:
                failed_by = record.read().failed_by
                if failed_by is not None and now - age < failed_by < now + 60:
                    ended = True
                    break
                # One of unknown age stays, as does one dated in the future by a wrong clock.
                if not record.raw or (failed_by is not None and failed_by <= now - age):
                    old.append(record)
            self._remove(old, lambda _: NO_REQUEUE)
            if ended or (old and len(page) > 1):
                return not ended
            start += len(page) - len(old)
            page = self._page(start, 1)
        return False

    def admit_misdirected(self) -> None:
        """Record the items of resque-scheduler's for which no queue was found."""
        why = BadPayload("a delayed item of resque-scheduler's names no queue that can take it")
        while page := self.client.run(scripts.READ_PAGE, self.client.keys.misdirected, 0, 1):
            failed_at = time.strftime(UTC_TIME, time.gmtime(self.client.now()))
            for item in page:
                rest = outcomes.unreadable(Claim("housekeeper:0:-", 0, "", item, RESQUE), why).data
                record = f'{{"failed_at":"{failed_at}",'.encode() + rest
                self.client.run(scripts.MISDIRECTED, item, record)

    def _page(self, start: int, direction: int) -> list[FailureRecord]:
        page = self.client.run(scripts.READ_PAGE, self.key, start, direction)
        return [FailureRecord(start + direction * n, raw) for n, raw in enumerate(page)]

    def _remove(
        self,
        records: Sequence[FailureRecord],
        requeue_of: Callable[[FailureRecord], Requeue | None],
    ) -> Counter[Removal]:
        results = Counter[Removal]()
        for chunk in _chunks(sorted(records, key=lambda record: record.index)):
            requeues = [(record, requeue) for record in chunk if (requeue := requeue_of(record))]
            results.update([Removal.INCOMPLETE] * (len(chunk) - len(requeues)))
            while requeues:
                shift = results[Removal.REMOVED] + results[Removal.GONE]
                arguments: list[Argument] = []
                for record, requeue in requeues:
                    arguments += (record.index - shift, record.raw, *requeue)
                letters = self.client.run(self._format.remove_failures, *arguments).decode()
                results.update(map(Removal, letters))
                del requeues[: len(letters)]
        return results


def _chunks(records: list[FailureRecord]) -> Iterator[list[FailureRecord]]:
    """Small enough that no script holds up the workers."""
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(record.raw)
        if end - start == PAGE or size >= CHUNK_BYTES or end == len(records):
            yield records[start:end]
            start, size = end, 0


def _requeue(
    record: FailureRecord, queue: str | None, format: Format, takes_back: Callable[[str], bool]
) -> Requeue | None:
    fields = record.read()
    job, queue = fields.job, queue or fields.text("queue")
    if job is None or not queue:
        return None
    if suffix := fields.text("list"):
        queue += SUFFIX + suffix
    try:
        meta, job = format.read(job).meta, format.renewed(job)
    except BadPayload:
        meta = payload.Meta()
    if meta == payload.Meta():  # another producer's, which may look for these very bytes
        return queue, job, 0, "", ""
    fresh = payload.Meta(
        meta.run or payload.new_run(),
        meta.id,
        meta.keep,
        typed=meta.typed,
        headers=meta.headers,
        limit=meta.limit,
        cursor=meta.cursor,
        batch=meta.batch if meta.batch and takes_back(meta.batch) else "",
    )
    return queue, format.rewrite_open(job, fresh), 1, fresh.id, fresh.run
