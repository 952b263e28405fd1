"""What a native worker does all day: claim, run, report."""

import signal
import time

from jobpool.engines.native.attempt import Attempts, Call, Task
from jobpool.engines.native.coroutines import STALL_GRACE, Coroutines, can_share
from jobpool.engines.native.feed import Feed
from jobpool.engines.native.ledger import WAITING
from jobpool.engines.native.quarantine import quarantine
from jobpool.engines.native.watch import POLL, Watch
from jobpool.pool.log import Outage
from jobpool.pool.row import Trouble
from jobpool.pool.worker.job_process import JobNotStarted
from jobpool.pool.worker.life import take_signals
from jobpool.pool.worker.worker import Worker
from jobpool.queue import outcome as outcomes
from jobpool.queue import scripts
from jobpool.queue.app import App
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim, Outcome

BATCH_WORK = 0.004  # seconds that a batch should take
TINY = 0.0015  # a job that takes longer is claimed singly
LARGEST_BATCH = 256
FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 2.0
QUARANTINE_RETRY = 1.0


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
        self._cannot_start = Outage("starting a process for each job")
        self._backoff = 0.0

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
            feed.open_batch()
        try:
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
                    call = self.coroutines.call if task.job.is_async else attempts.call_plain
                    if task.payload.meta.alone:
                        if last > 0:
                            self._keep_only(claims, ran)
                            last = ran
                        outcome = self._run_suspect(task, call)
                    else:
                        outcome = attempts.run_alone(task, call)
                if not feed.note(claim, outcome) and ran < last:
                    feed.flush()
                ran += 1
        except JobNotStarted as cause:
            feed.give_back(claims[ran:])
            ledger.close_batch()
            self._back_off(cause)
            return 1
        if self._backoff and ran:
            self._end_backoff()
        feed.give_back(claims[ran:])
        ledger.close_batch()
        return next_batch_size(ran, time.monotonic() - began)

    def _run_suspect(self, task: Task, call: Call) -> Outcome | None:
        """Run a job that has been in a worker's death, unless it has to wait for another such."""
        claim, meta = task.claim, task.payload.meta
        if not outcomes.is_prime_suspect(meta):
            return self.attempts.run_alone(task, call)
        with quarantine(self.worker.generation.board.run_dir) as admitted:
            if admitted:
                return self.attempts.run_alone(task, call)
        self.feed.ledger.mark(claim.ticket, WAITING)
        if self.worker.burst:  # which would end without a delayed job
            self.worker.wait(POLL)
            return outcomes.given_back(claim)
        return outcomes.postponed(claim, meta, QUARANTINE_RETRY)

    def _back_off(self, cause: JobNotStarted) -> None:
        """No job's process could be started. Leave the jobs to others, and try again later."""
        self._cannot_start.began(cause)
        self.worker.report(Trouble.FAILED, str(cause))
        self.feed.flush()
        self._backoff = min(2 * self._backoff or FIRST_BACKOFF, LONGEST_BACKOFF)
        self.worker.wait(self._backoff)

    def _end_backoff(self) -> None:
        self._backoff = 0.0
        self._cannot_start.ended()
        self.worker.report(Trouble.NONE, "")

    def _keep_only(self, claims: list[Claim], index: int) -> None:
        """A suspect is held alone, so that the blame is clear even if the whole host dies."""
        self.feed.give_back(claims[index + 1 :])
        del claims[index + 1 :]
        self.feed.flush()

    def _overlap(self, first: Task, rest: list[Claim]) -> int:
        if rest:
            self.feed.open_batch(grace=STALL_GRACE)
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
