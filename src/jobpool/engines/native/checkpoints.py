"""A running job's checkpoints, at which a worker that is leaving puts the job back."""

import time
from functools import partial
from typing import Any, NoReturn

from jobpool.pool.engine import Attempt, Shutdown, Worker
from jobpool.queue import checkpoints, transactions
from jobpool.queue.batches import Batch
from jobpool.queue.claims import Claim
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable, RedisUnusable

RETRY = 0.1


class StoppedAtCheckpoint(Shutdown):
    """The job is to go on in another worker."""


class Checkpoints:
    """The checkpoints of one attempt. Any of the job's threads may make them."""

    def __init__(
        self, worker: Worker, client: Client, claim: Claim, attempt: Attempt, cursor: str
    ) -> None:
        self._worker, self._client, self._claim, self._attempt = worker, client, claim, attempt
        self._cursor = cursor
        self._batches: list[Batch] = []  # that this attempt has made
        self.latest = ""  # of this attempt

    @property
    def cursor(self) -> Any:
        return checkpoints.decode(self.latest or self._cursor)

    def checkpoint(self, value: Any) -> None:
        cursor = checkpoints.encode(value, len(self._claim.raw))
        store, databases = partial(self._store, cursor), transactions.in_atomic_blocks()
        # Stored now, it would outlive the work that it stands for, if that is in a batch that is
        # then abandoned, or in a transaction that is rolled back.
        if batch := next((each for each in self._batches if each._is_in_block), None):
            transactions.after_commit(databases, partial(batch._after_close, store))
        elif databases:
            transactions.after_commit(databases, store)
        elif not store():
            self._stop("its worker has lost its claim")
        elif self._worker.is_leaving() and not transactions.commits_by_hand():
            self._stop("its worker is leaving")

    def defer_to(self, batch: Batch) -> None:
        """Have the checkpoints that are made in this new batch's block wait for its close."""
        unfinished = [each for each in self._batches if each._is_new or each._is_in_block]
        self._batches = [*unfinished, batch]

    def read_back(self) -> None:
        """Learn the last checkpoint of the job's own process, which has died."""
        read = partial(checkpoints.read, self._client, self._claim.worker, self._claim.ticket)
        for _ in self._worker.until_stop_deadline():
            try:
                self.latest = read()
                return
            except RedisUnavailable:
                self._worker.wait(RETRY)

    def _store(self, cursor: str) -> bool:
        """Waits out an outage, so that a job never gets further than a step past its checkpoint."""
        self.latest, claim = cursor, self._claim
        while True:
            try:
                return checkpoints.store(self._client, claim.worker, claim.ticket, cursor)
            except RedisUnusable:
                raise
            except RedisUnavailable:
                self._attempt.raise_if_swallowed()  # no signal reaches a thread
                time.sleep(RETRY)

    def _stop(self, why: str) -> NoReturn:
        self._attempt.interrupt = self._attempt.interrupt or StoppedAtCheckpoint(why)
        raise self._attempt.interrupt
