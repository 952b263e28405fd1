"""Showing on the scoreboard which of a worker's jobs wait for another job's result."""

import contextlib
from collections.abc import Hashable, Iterator

from jobpool.pool.activity import Activity
from jobpool.pool.worker.running_jobs import queue_code


class ResultWaits:
    def __init__(self, activity: Activity) -> None:
        self._activity = activity
        self._waits: dict[object, Hashable] = {}  # to its job, which may have several at once

    @contextlib.contextmanager
    def waiting(self, job: Hashable, queue: str) -> Iterator[None]:
        """Mark `job` as waiting for the result of a job of `queue`."""
        wait = object()
        try:
            self._waits[wait] = job
            self._activity.awaited_queue = queue_code(queue)
            self._publish()
            yield
            self._activity.results += 1
        finally:
            self._waits.pop(wait, None)
            self._publish()

    def _publish(self) -> None:
        self._activity.waiting = len(set(self._waits.values()))
