"""What a native worker does all day: claim, run, report."""

import signal
import time

from jobpool.engines.faults import backoff
from jobpool.engines.idle import POLL
from jobpool.engines.native.async_executor import STALL_GRACE, AsyncExecutor, can_share
from jobpool.engines.native.executor import Call, ClaimedJob, Executor
from jobpool.engines.native.fetcher import Fetcher
from jobpool.engines.native.in_flight import WAITING
from jobpool.engines.native.prefetch import PREFETCH_WORK, next_prefetch_size
from jobpool.engines.native.standing_claims import StandingClaims
from jobpool.pool.engine import JobNotStarted, Worker
from jobpool.pool.log import Outage
from jobpool.queue import delayed, outcomes
from jobpool.queue.app import App
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.errors import RedisUnavailable

QUARANTINE_RETRY = 1.0


class Loop:
    """Runs claimed jobs in order, and hands async ones that may overlap to the event loop."""

    def __init__(self, worker: Worker, app: App, fetcher: Fetcher) -> None:
        self.worker, self.fetcher = worker, fetcher
        self.idle = StandingClaims(fetcher)
        self.executor = Executor(fetcher, app)
        self.async_executor = AsyncExecutor(self.executor, self.idle)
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
            want = min(want, worker.jobs.left)
            claims = self._claim_in_burst(want) if worker.burst else fetcher.claim(want)
            if not claims and not worker.burst:
                claims = self.idle.wait_in_turn()
            want = self._work_through(claims)
            if signal.getsignal(signal.SIGTERM) is not on_term:  # a job has changed it
                worker.take_signals()
                on_term = signal.getsignal(signal.SIGTERM)

    def _work_through(self, claims: list[Claim]) -> int:
        """Returns how many to claim next."""
        fetcher, in_flight, executor = self.fetcher, self.fetcher.in_flight, self.executor
        began, last, ran = time.monotonic(), len(claims) - 1, 0
        may_go_on, until = self.worker.jobs.may_go_on, began + 2 * PREFETCH_WORK
        if last > 0:
            fetcher.open_prefetch()
        try:
            for claim in claims:
                if not (may_go_on(until) and in_flight.start(claim.ticket)):
                    break
                outcome: Outcome | None
                claimed = executor.read(claim)
                if isinstance(claimed, Outcome):
                    outcome = claimed
                elif self._overlaps and can_share(claimed):
                    return self._overlap(claimed, claims[ran + 1 :])
                else:
                    call = self.async_executor.call if claimed.job.is_async else executor.call_plain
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
        if not outcomes.is_prime_suspect(meta.deaths):
            return self.executor.run_alone(claimed, call)
        with self.worker.quarantine() as admitted:
            if admitted:
                return self.executor.run_alone(claimed, call)
        self.fetcher.in_flight.mark(claim.ticket, WAITING)
        if self.worker.burst:  # which would end without a delayed job
            self.worker.wait(POLL)
            return outcomes.given_back(claim)
        return outcomes.later(claim, meta, QUARANTINE_RETRY)

    def _back_off(self, cause: JobNotStarted) -> None:
        """No job's process could be started. Leave the jobs to others, and try again later."""
        self._cannot_start.began(cause)
        self.worker.cause = str(cause)
        self.fetcher.flush()
        self._backoff = backoff(self._backoff)
        self.worker.wait(self._backoff)

    def _end_backoff(self) -> None:
        self._backoff = 0.0
        self._cannot_start.ended()
        self.worker.cause = ""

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
        self.async_executor.overlap(first, rest[: room - 1])
        return self.worker.settings.concurrency

    def _claim_in_burst(self, want: int) -> list[Claim]:
        if claims := self.fetcher.claim(want):
            return claims
        asked_at = time.monotonic()
        try:  # what is due already belongs to this burst
            if delayed.promote(self.fetcher.client)[1]:
                delayed.promote_foreign(self.fetcher.client, self.worker.queue_list.serves)
        except RedisUnavailable:
            return []
        if claims := self.fetcher.claim(want):
            return claims
        if not self.fetcher.all_paused:
            self.worker.drained(asked_at)
        self.worker.wait(0.02)
        return []
