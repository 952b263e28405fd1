"""Knowing whether a task is revoked without asking Redis before each.

Redis has the list, so that it outlasts every process. The control process keeps a table of bits in
shared memory beside it, in which a clear bit proves that a task is not on the list.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from zlib import crc32

from celery.worker import state

from jobpool.pool.engine import Sidecar, Worker
from jobpool.queue import revoked
from jobpool.queue.client import Client

TABLE_BYTES = 1 << 20  # by default, at most about 1% of other tasks cost a request


class Revocations:
    """The list and its table, for the control process or a worker."""

    def __init__(self, client: Client, process: Sidecar | Worker) -> None:
        self._client, self._added = client, 0
        self._table = process.shared_memory("celery revocations", TABLE_BYTES)

    def may_apply(self, task_id: str, headers: Mapping[str, Any]) -> bool:
        for code in map(crc32, revoked.of_task(task_id, headers)):
            if self._table[(code >> 3) % TABLE_BYTES] >> (code & 7) & 1:
                return True
        return False

    def applies(self, task_id: str, headers: Mapping[str, Any]) -> bool:
        """As in Celery, a revocation ends after some hours, but not for a task with an ETA."""
        times = revoked.times(self._client, revoked.of_task(task_id, headers))
        if not times or headers.get("eta"):
            return bool(times)
        return bool(self._client.now() < max(times) + state.REVOKE_EXPIRES)

    def add(self, revocations: Sequence[bytes]) -> None:
        revoked.add(self._client, revocations, state.REVOKES_MAX)
        _set_bits(self._table, revocations)
        self._added += len(revocations)
        if self._added > state.REVOKES_MAX:  # so many bits may stand for revocations that are gone
            self.load()

    def load(self) -> None:
        """Make the table anew. A bit that is set before and after is never seen clear."""
        table = bytearray(TABLE_BYTES)
        _set_bits(table, revoked.stored(self._client))
        self._table[:], self._added = table, 0


def _set_bits(table: Any, revocations: Iterable[bytes]) -> None:
    for code in map(crc32, revocations):
        table[(code >> 3) % TABLE_BYTES] |= 1 << (code & 7)
