"""Telling Celery of the tasks that the fleet has taken out of their queues.

The fleet has no app, and so cannot reach the result store. It leaves their messages for a pool.
"""

import contextlib
import time

from jobpool.config import QueueList
from jobpool.engines.celery.delivery import Reader, envelope_of, name_of
from jobpool.engines.celery.failures import errors_logged
from jobpool.engines.celery.node import Node
from jobpool.pool.engine import Sidecar
from jobpool.queue import celery
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.scripts import script

TAKE_CANCELLED = script("take_cancelled")
PERIOD = 2.0
LONGEST_TURN = 0.2  # after which remote commands have theirs


class CancelledTasks:
    """Ends each as a worker ends a revoked task: with its state, its signal, and its chord told."""

    def __init__(self, node: Node, client: Client, sidecar: Sidecar) -> None:
        self._node, self._client, self._sidecar = node, client, sidecar
        self._reader, self._next_look = Reader(node), 0.0

    def report(self) -> None:
        """Call it often."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + PERIOD
        with contextlib.suppress(RedisUnavailable):  # which the housekeeper reports
            for queue in self._client.call("SMEMBERS", self._client.keys.cancelled_queues):
                while self._serves(queue) and (raw := self._client.run(TAKE_CANCELLED, queue)):
                    self._revoke(raw)
                    if time.monotonic() > now + LONGEST_TURN:
                        self._next_look = now
                        return

    def _serves(self, queue: bytes) -> bool:
        """Another queue may be another app's, with another result store."""
        name, groups = queue.decode(errors="replace"), self._sidecar.state.groups("celery")
        is_added = name in self._node.added_queues
        return is_added or any(QueueList.parse(group).serves(name) for group in groups)

    def _revoke(self, raw: bytes) -> None:
        app = self._node.app
        with errors_logged("a cancelled task"):
            message = self._reader.message(envelope := envelope_of(raw))
            try:
                request = self._reader.request(message, app.tasks[name_of(message)])
            except Exception:  # such as an unknown task, which may be why it was cancelled
                app.backend.mark_as_revoked(celery.describe(envelope).id, "revoked")
            else:
                request._announce_revoked("revoked", False, None, False)
