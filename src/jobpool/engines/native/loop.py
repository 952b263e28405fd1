"""What a native worker does all day: claim, run, report."""

import signal
import time

from jobpool.engines.native.attempt import Attempts, Task
from jobpool.engines.native.coroutines import Coroutines, can_share
from jobpool.engines.native.feed import Feed
from jobpool.engines.native.watch import Watch
from jobpool.pool.worker.life import take_signals
from jobpool.pool.worker.worker import Worker
from jobpool.queue import scripts
from jobpool.queue.app import App
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim, Outcome

BATCH_WORK = 0.004  # seconds that a batch should take
TINY = 0.0015  # a job that takes longer is claimed singly
LARGEST_BATCH = 256
RING_EVERY = 0.5  # the housekeeper watches closely for a second after each batch


def next_batch_size(jobs: int, took: float) -> int:
    """As many as would fill a batch at the last one's pace, but at most twice as many as it had."""
    if not jobs or took > jobs * TINY:
        return 1
    return max(1, min(2 * jobs, int(BATCH_WORK * jobs / max(took, 1e-6)), LARGEST_BATCH))


class Loop:
    def __init__(self, worker: Worker, app: App, feed: Feed) -> None:
        self.worker, self.feed = worker, feed
        self.watch = Watch(feed)
        self.attempts = Attempts(feed, app)
        self.coroutines = Coroutines(self.attempts, self.watch)
        self._overlaps = worker.settings.concurrency > 1
        self._rang_at = 0.0

    def run(self) -> None:
        worker, feed, want = self.worker, self.feed, 1
        on_term = signal.getsignal(signal.SIGTERM)
        while True:
            if not worker.may_take():
                feed.flush()
                if not worker.proceed():
                    return
                want = 1
            want = min(want, worker.jobs_left)
            claims = self._claim_in_burst(want) if worker.burst else feed.claim(want)
            if not claims and not worker.burst:
                claims = self.watch.wait_in_turn()
            want = self._work_through(claims)
            if signal.getsignal(signal.SIGTERM) is not on_term:  # a job has changed it
                take_signals(worker)
                on_term = signal.getsignal(signal.SIGTERM)

    def _work_through(self, claims: list[Claim]) -> int:
        """Returns how many to claim next."""
        row, feed, ledger, attempts = self.worker.row, self.feed, self.feed.ledger, self.attempts
        began, last, ran = time.monotonic(), len(claims) - 1, 0
        if last > 0:
            self._open_batch(began)
        for claim in claims:
            if row.stop or row.paused or row.ended > began + 2 * BATCH_WORK:
                break
            if not ledger.start(claim.ticket):
                break
            outcome: Outcome | None
            task = attempts.read(claim)
            if isinstance(task, Outcome):
                outcome = task
            elif self._overlaps and can_share(task):
                return self._overlap(task, claims[ran + 1 :])
            else:
                if task.payload.meta.alone and last > 0:
                    self._keep_only(claims, ran)
                    last = ran
                call = self.coroutines.call if task.job.is_async else attempts.call_plain
                outcome = attempts.run_alone(task, call)
            if not feed.note(claim, outcome) and ran < last:
                feed.flush()
            ran += 1
        feed.give_back(claims[ran:])
        ledger.close_batch()
        return next_batch_size(ran, time.monotonic() - began)

    def _open_batch(self, now: float) -> None:
        self.feed.ledger.open_batch()
        if now > self._rang_at + RING_EVERY:
            self._rang_at = now
            self.worker.generation.to_housekeeper.post()

    def _keep_only(self, claims: list[Claim], index: int) -> None:
        """A suspect is held alone, so that the blame is clear even if the whole host dies."""
        self.feed.give_back(claims[index + 1 :])
        del claims[index + 1 :]
        self.feed.flush()

    def _overlap(self, first: Task, rest: list[Claim]) -> int:
        self.feed.ledger.close_batch()
        room = max(self.worker.room(), 1)
        self.feed.give_back(rest[room - 1 :])
        self.coroutines.overlap(first, rest[: room - 1])
        return self.worker.settings.concurrency

    def _claim_in_burst(self, want: int) -> list[Claim]:
        if claims := self.feed.claim(want):
            return claims
        asked_at = time.monotonic()
        try:
            self.feed.link.run(scripts.PROMOTE)  # what is due already belongs to this burst
        except RedisUnavailable:
            return []
        if claims := self.feed.claim(want):
            return claims
        if not self.feed.all_paused:
            self.worker.drained(asked_at)
        self.worker.wait(0.02)
        return []
