"""What a native worker does all day: claim, run, report."""

import signal
import time

from jobpool.engines.native.async_executor import STALL_GRACE, AsyncExecutor, can_share
from jobpool.engines.native.executor import Call, ClaimedJob, Executor
from jobpool.engines.native.fetcher import Fetcher
from jobpool.engines.native.idle import POLL, Watch
from jobpool.engines.native.in_flight import WAITING
from jobpool.engines.native.quarantine import quarantine
from jobpool.pool.log import Outage
from jobpool.pool.worker.job_process import JobNotStarted
from jobpool.pool.worker.main import take_signals
from jobpool.pool.worker.worker import Worker
from jobpool.pool.worker_state import Trouble
from jobpool.queue import outcome as outcomes
from jobpool.queue import scripts
from jobpool.queue.app import App
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim, Outcome

PREFETCH_WORK = 0.004  # seconds that a batch should take
TINY = 0.0015  # a job that takes longer is claimed singly
LARGEST_PREFETCH = 256
FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 2.0
QUARANTINE_RETRY = 1.0


def next_prefetch_size(jobs: int, took: float) -> int:
    """As many as would fill a batch at the last one's pace, but at most twice as many as it had."""
    if not jobs or took > jobs * TINY:
        return 1
    return max(1, min(2 * jobs, int(PREFETCH_WORK * jobs / max(took, 1e-6)), LARGEST_PREFETCH))


class Loop:
    def __init__(self, worker: Worker, app: App, fetcher: Fetcher) -> None:
        self.worker, self.fetcher = worker, fetcher
        self.watch = Watch(fetcher)
        self.executor = Executor(fetcher, app)
        self.coroutines = AsyncExecutor(self.executor, self.watch)
        self._overlaps = worker.settings.concurrency > 1
        self._cannot_start = Outage("starting a process for each job")
        self._backoff = 0.0

    def run(self) -> None:
        worker, fetcher, want = self.worker, self.fetcher, 1
        on_term = signal.getsignal(signal.SIGTERM)
        while True:
            if not worker.may_take():
                fetcher.flush()
                if not worker.proceed():
                    return
                want = 1
            want = min(want, worker.jobs_left)
            claims = self._claim_in_burst(want) if worker.burst else fetcher.claim(want)
            if not claims and not worker.burst:
                claims = self.watch.wait_in_turn()
            want = self._work_through(claims)
            if signal.getsignal(signal.SIGTERM) is not on_term:  # a job has changed it
                take_signals(worker)
                on_term = signal.getsignal(signal.SIGTERM)

    def _work_through(self, claims: list[Claim]) -> int:
        """Returns how many to claim next."""
        row, fetcher, in_flight, executor = (
            self.worker.row,
            self.fetcher,
            self.fetcher.in_flight,
            self.executor,
        )
        began, last, ran = time.monotonic(), len(claims) - 1, 0
        if last > 0:
            fetcher.open_prefetch()
        try:
            for claim in claims:
                if row.stop or row.paused or row.ended > began + 2 * PREFETCH_WORK:
                    break
                if not in_flight.start(claim.ticket):
                    break
                outcome: Outcome | None
                claimed = executor.read(claim)
                if isinstance(claimed, Outcome):
                    outcome = claimed
                elif self._overlaps and can_share(claimed):
                    return self._overlap(claimed, claims[ran + 1 :])
                else:
                    call = self.coroutines.call if claimed.job.is_async else executor.call_plain
                    if claimed.payload.meta.alone:
                        if last > 0:
                            self._keep_only(claims, ran)
                            last = ran
                        outcome = self._run_suspect(claimed, call)
                    else:
                        outcome = executor.run_alone(claimed, call)
                if not fetcher.note(claim, outcome) and ran < last:
                    fetcher.flush()
                ran += 1
        except JobNotStarted as cause:
            fetcher.give_back(claims[ran:])
            in_flight.close_prefetch()
            self._back_off(cause)
            return 1
        if self._backoff and ran:
            self._end_backoff()
        fetcher.give_back(claims[ran:])
        in_flight.close_prefetch()
        return next_prefetch_size(ran, time.monotonic() - began)

    def _run_suspect(self, claimed: ClaimedJob, call: Call) -> Outcome | None:
        """Run a job that has been in a worker's death, unless it has to wait for another such."""
        claim, meta = claimed.claim, claimed.payload.meta
        if not outcomes.is_prime_suspect(meta):
            return self.executor.run_alone(claimed, call)
        with quarantine(self.worker.generation.board.run_dir) as admitted:
            if admitted:
                return self.executor.run_alone(claimed, call)
        self.fetcher.in_flight.mark(claim.ticket, WAITING)
        if self.worker.burst:  # which would end without a delayed job
            self.worker.wait(POLL)
            return outcomes.given_back(claim)
        return outcomes.postponed(claim, meta, QUARANTINE_RETRY)

    def _back_off(self, cause: JobNotStarted) -> None:
        """No job's process could be started. Leave the jobs to others, and try again later."""
        self._cannot_start.began(cause)
        self.worker.report(Trouble.FAILED, str(cause))
        self.fetcher.flush()
        self._backoff = min(2 * self._backoff or FIRST_BACKOFF, LONGEST_BACKOFF)
        self.worker.wait(self._backoff)

    def _end_backoff(self) -> None:
        self._backoff = 0.0
        self._cannot_start.ended()
        self.worker.report(Trouble.NONE, "")

    def _keep_only(self, claims: list[Claim], index: int) -> None:
        """A suspect is held alone, so that the blame is clear even if the whole host dies."""
        self.fetcher.give_back(claims[index + 1 :])
        del claims[index + 1 :]
        self.fetcher.flush()

    def _overlap(self, first: ClaimedJob, rest: list[Claim]) -> int:
        if rest:
            self.fetcher.open_prefetch(grace=STALL_GRACE)
        room = max(self.worker.room(), 1)
        self.fetcher.give_back(rest[room - 1 :])
        self.coroutines.overlap(first, rest[: room - 1])
        return self.worker.settings.concurrency

    def _claim_in_burst(self, want: int) -> list[Claim]:
        if claims := self.fetcher.claim(want):
            return claims
        asked_at = time.monotonic()
        try:
            self.fetcher.connection.run(
                scripts.PROMOTE
            )  # what is due already belongs to this burst
        except RedisUnavailable:
            return []
        if claims := self.fetcher.claim(want):
            return claims
        if not self.fetcher.all_paused:
            self.worker.drained(asked_at)
        self.worker.wait(0.02)
        return []
