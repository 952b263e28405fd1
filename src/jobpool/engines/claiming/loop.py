"""What a worker does all day: claim, run, report."""

import signal
import time
from typing import Generic, Protocol, TypeVar

from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.claiming.in_flight import WAITING
from jobpool.engines.claiming.prefetch import PREFETCH_WORK, next_prefetch_size
from jobpool.engines.claiming.standing_claims import StandingClaims
from jobpool.engines.faults import backoff
from jobpool.engines.idle import POLL
from jobpool.pool.engine import JobNotStarted
from jobpool.pool.log import Outage
from jobpool.queue import delayed, outcomes
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.payload import Payload

QUARANTINE_RETRY = 1.0
BURST_RECHECK = 1.0  # the last job that a limit holds back may go to another worker


class Read(Protocol):
    """A claim that its engine has read."""

    claim: Claim
    payload: Payload


Job = TypeVar("Job", bound=Read)


class Loop(Generic[Job]):
    """Runs claimed jobs in order. An engine's subclass says how one is read and run."""

    overlaps = False  # whether `overlap` is worth asking

    def __init__(self, fetcher: Fetcher) -> None:
        self.worker, self.fetcher = fetcher.worker, fetcher
        self.idle = StandingClaims(fetcher)
        self._cannot_start = Outage("starting a process for each job")
        self._backoff = 0.0

    def read(self, claim: Claim) -> Job | Outcome:
        """The job, or the outcome of one that is not to run."""
        raise NotImplementedError

    def run_alone(self, job: Job) -> Outcome | None:
        """None is a success with nothing to store. It may raise JobNotStarted."""
        raise NotImplementedError

    def overlap(self, job: Job, rest: list[Claim]) -> int:
        """Run these together, if the first can be. Returns how many to claim next, or else 0."""
        return 0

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
        fetcher, in_flight = self.fetcher, self.fetcher.in_flight
        began, last, ran = time.monotonic(), len(claims) - 1, 0
        may_go_on, until = self.worker.jobs.may_go_on, began + 2 * PREFETCH_WORK
        if last > 0:
            fetcher.open_prefetch()
        try:
            for claim in claims:
                if not (may_go_on(until) and in_flight.start(claim.ticket)):
                    break
                outcome: Outcome | None
                claimed = self.read(claim)
                if isinstance(claimed, Outcome):
                    outcome = claimed
                elif self.overlaps and (want := self.overlap(claimed, claims[ran + 1 :])):
                    return want
                elif claimed.payload.meta.alone:
                    if last > 0:
                        self._keep_only(claims, ran)
                        last = ran
                    outcome = self._run_suspect(claimed)
                else:
                    outcome = self.run_alone(claimed)
                fetcher.note(claim, outcome, others_follow=ran < last)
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

    def _run_suspect(self, claimed: Job) -> Outcome | None:
        """Run a job that has been in a worker's death, unless it has to wait for another such."""
        claim, meta = claimed.claim, claimed.payload.meta
        if not outcomes.is_prime_suspect(meta.deaths):
            return self.run_alone(claimed)
        with self.worker.quarantine() as admitted:
            if admitted:
                return self.run_alone(claimed)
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

    def _claim_in_burst(self, want: int) -> list[Claim]:
        if claims := self.fetcher.claim(want):
            return claims
        asked_at = time.monotonic()
        try:  # what is due already belongs to this burst
            if delayed.promote(self.fetcher.client)[1]:
                delayed.promote_foreign(self.fetcher.client, self.worker.queue_list.serves)
            held_back = self.fetcher.any_parked()  # and so does what only a limit keeps waiting
        except RedisUnavailable:
            return []
        if self.fetcher.shortlist:  # and what no poll has found yet
            self.fetcher.shortlist.add_all()
        if claims := self.fetcher.claim(want):
            return claims
        if held_back:
            return self.idle.wait_in_turn(BURST_RECHECK)
        if not self.fetcher.all_paused:
            self.worker.drained(asked_at)
        self.worker.wait(0.02)
        return []
