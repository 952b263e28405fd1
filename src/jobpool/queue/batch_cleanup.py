"""Ending the batches that wait for members or failures which no longer exist.

Anybody may delete a queue or clear the failed list without running a script of ours, so only a
search can tell.
"""

import re
import time
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from jobpool.queue import scripts
from jobpool.queue.batch_status import BatchStatus
from jobpool.queue.batches import Batch, read_records
from jobpool.queue.cleanup import LOOKS
from jobpool.queue.client import Client
from jobpool.queue.connection import Argument
from jobpool.queue.failed import FailedList
from jobpool.queue.limits import Limits
from jobpool.queue.logger import app_logger
from jobpool.queue.search import PAGE, all_claims

SHARE_OF_TIME, LONGEST_REST = 0.002, 3600.0

_BATCH = re.compile(rb'"batch":\s*"(\w+)"')


class Watched(NamedTuple):
    """A closed batch that has no expiry yet."""

    status: BatchStatus
    entries: bytes  # changes whenever a member begins to wait, and so might slip past a search
    is_final: bool


class BatchCleanup:
    """One housekeeper's passes over the batches. Any number may run side by side."""

    def __init__(self, client: Client) -> None:
        self._client, self._keys = client, client.keys
        self._last: dict[str, Watched] = {}
        self._next_pass = 0.0

    def run(self) -> None:
        """Do what is due."""
        client, keys = self._client, self._keys
        if not client.call("EXISTS", keys.cancelling_batches, keys.watched_batches):
            return
        # Their callers have died, or have not waited for running members.
        for id in client.call("SMEMBERS", keys.cancelling_batches):
            Batch(client, id.decode())._cancel_members(wait=0)
        if (began := time.monotonic()) >= self._next_pass:
            self.end_stalled()
            self._next_pass = began + min((time.monotonic() - began) / SHARE_OF_TIME, LONGEST_REST)

    def end_stalled(self) -> None:
        """Search for what each batch waits for, if it is as it was at the last pass."""
        last, self._last = self._last, {each.status.id: each for each in self._watched()}
        stalled = [each for id, each in self._last.items() if each == last.get(id)]
        for status, entries, _ in self._without_members(
            each for each in stalled if each.status.pending or each.is_final
        ):
            if lost := self._step("write_off_members", status.id, entries):
                problem = "%d member(s) of batch %s no longer exist, and count as cancelled"
                app_logger().error(problem, lost, status.id)
        for status, entries, _ in self._short_of_failures(
            each for each in stalled if each.status.state == "failed" and not each.is_final
        ):
            self._step("stop_awaiting_retries", status.id, entries)

    def _watched(self) -> Iterator[Watched]:
        client, key, start = self._client, self._keys.watched_batches, 0
        while ids := [id.decode() for id in client.call("ZRANGE", key, start, start + PAGE - 1)]:
            for id, record in zip(ids, client.borrow(read_records, ids), strict=True):
                if record:
                    yield Watched(BatchStatus.of(id, record), record["entries"], "final" in record)
                else:
                    self._step("forget", id)
            start += PAGE

    def _without_members(self, batches: Iterable[Watched]) -> Collection[Watched]:
        """A member that a new rule moves from lane to lane can evade one look; hence several."""
        left = {each.status.id.encode(): each for each in batches}
        for _ in range(LOOKS):
            found = self._with_members({q for each in left.values() for q in each.status.queues})
            while left and (id := next(found, None)):
                left.pop(id, None)
        return left.values()

    def _with_members(self, queues: Collection[str]) -> Iterator[bytes]:
        """The batches of the jobs in each place, in the order in which jobs pass through those."""
        client, keys = self._client, self._keys
        yield from self._batches_in("delayed", keys.delayed)
        for queue in queues:
            yield from self._batches_in("list", keys.queue + queue)
        for queue in queues:
            for lane in chain.from_iterable(Limits(client).lanes_of(queue)):
                yield from self._batches_in("list", keys.parked.encode() + lane)
        claims = all_claims(client)
        while page := claims[:PAGE]:
            looked, _, _, ids = client.run(scripts.LIST_BATCHES, "workers", *chain(*page))
            yield from ids
            del claims[:looked]

    def _batches_in(self, where: str, key: Argument) -> Iterator[bytes]:
        skip, more, removed = 0, True, 0
        while more:
            skip, more, removed, ids = self._client.run(
                scripts.LIST_BATCHES, where, key, skip, removed
            )
            yield from ids

    def _short_of_failures(self, batches: Iterable[Watched]) -> Collection[Watched]:
        """Those with a failed member that the failed list no longer has."""
        left = {each.status.id.encode(): each for each in batches}
        records, found = FailedList(self._client).newest_first(), Counter[bytes]()
        while left and (record := next(records, None)):
            for id in left.keys() & _BATCH.findall(record.raw):
                found[id] += 1
                if found[id] == left[id].status.failed:
                    del left[id]
        return left.values()

    def _step(self, name: str, id: str, *arguments: Argument) -> int:
        return int(Batch(self._client, id)._step(name, *arguments) or 0)
