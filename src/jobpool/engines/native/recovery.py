"""Recovery: settling the jobs of a worker that has died, here or with another host."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from jobpool.engines import faults
from jobpool.engines.faults import SILENT
from jobpool.engines.native import executor, in_flight
from jobpool.engines.native.in_flight import DONE, INTERRUPTED, NEXT_TICKET, UNDER_WAY
from jobpool.integrations import telemetry
from jobpool.pool.engine import Death, Ending, JobTimeout, WorkerDied, WorkerIdentity
from jobpool.pool.log import log
from jobpool.queue import failure_hooks, outcomes
from jobpool.queue.claims import Claim, Claims, Outcome
from jobpool.queue.errors import BadPayload, RedisUnavailable
from jobpool.queue.failure import Failure, import_path
from jobpool.queue.job import AnyJob
from jobpool.queue.payload import Payload


class Recovery:
    """Decides on each job of a lost worker, and logs that once Redis has taken the outcomes."""

    def __init__(self, claims: Claims, jobs: Mapping[str, AnyJob]) -> None:
        self._claims, self._jobs = claims, jobs
        # By worker and ticket, since an outage may have a page repeated.
        self._ended = defaultdict[str, dict[int, tuple[Ending, Callable[[], None]]]](dict)

    def after_death(self, worker: WorkerIdentity, death: Death) -> Sequence[Ending]:
        """The worker died on this host, so its marks say which jobs it was running."""
        name, marks = in_flight.worker_name(worker), in_flight.marks_of(worker)
        running = [ticket for ticket, mark in marks.items() if mark in UNDER_WAY]
        overdue = [t for t in running if marks[t] == INTERRUPTED or len(running) == 1]
        killed = bool(death.killed_for and overdue)
        blamed = [] if death.blameless else overdue if killed else running

        def blame(claim: Claim, payload: Payload) -> Outcome:
            meta, how, job = payload.meta, death.how, self._jobs.get(payload.name)
            if killed:
                kind = type(death.killed_for)
                failure = Failure(
                    kind.__name__, death.why_killed, death.backtrace, import_path(kind)
                )
                how = f"was killed for its {failure.exception}"
                delay = None
                if job and isinstance(death.killed_for, JobTimeout):
                    delay = job.retry_policy.delay_after(meta.tries + 1, death.killed_for)
                outcome = outcomes.raised(claim, meta, failure, delay)
            elif len(running) == 1:
                outcome = outcomes.died(claim, meta, how, alone=True, in_doubt=death.in_doubt)
            else:
                outcome = outcomes.died_overlapping(claim, meta, how)
            return self._note(claim, payload, how, death.as_error(), outcome)

        def decide(claim: Claim) -> Outcome:
            if claim.ticket in blamed:
                return self._blame(blame, claim)
            if claim.ticket in running:
                return outcomes.interrupted(claim, Failure("WorkerDied", f"its worker {death.how}"))
            return unstarted_or_done(claim, marks.get(claim.ticket))

        try:  # a standing claim may take a job until Redis sees its socket close
            while not all(self._claims.settle("dead", self._claims.tickets([name]), decide)):
                pass
        except RedisUnavailable:
            if worker.scratch[NEXT_TICKET]:  # else it held no job, and its lease will expire
                raise
        return self._report(name)

    def after_silence(self, workers: Sequence[str]) -> None:
        """Their hosts are gone, and with them all knowledge of which jobs had begun."""
        # One by one, since each may hold a thousand.
        held = {name: self._claims.tickets([name])[name] for name in workers}
        doubted = faults.in_doubt([name for name in held if held[name]], in_flight.host_of)

        def blame(claim: Claim, payload: Payload) -> Outcome:
            job, alone = self._jobs.get(payload.name), len(held[claim.worker]) == 1
            if job and job.is_async and not alone:
                return outcomes.died_overlapping(claim, payload.meta, SILENT)
            in_doubt = claim.worker in doubted
            outcome = outcomes.died(claim, payload.meta, SILENT, alone=alone, in_doubt=in_doubt)
            if outcome.to == "failed":
                self._note(claim, payload, SILENT, WorkerDied(f"the worker {SILENT}"), outcome)
            return outcome

        for name, tickets in held.items():
            (forgotten,) = self._claims.settle(
                "silent", {name: tickets}, partial(self._blame, blame)
            )
            if forgotten and tickets:
                log.warning(
                    "took back %d job(s) from %s, which has gone silent", len(tickets), name
                )
                self._report(name)
            self._ended.pop(name, None)

    def _blame(self, decide: Callable[[Claim, Payload], Outcome], claim: Claim) -> Outcome:
        return failure_hooks.with_notice(claim, _if_readable(decide, claim), self._jobs)

    def _note(
        self, claim: Claim, payload: Payload, how: str, error: BaseException, outcome: Outcome
    ) -> Outcome:
        line = f"{payload.name:.200} lost its worker, which {how}; {outcome.in_words}"
        ending, job = executor.ENDINGS[outcome.to], executor.as_observed(claim, payload)

        def report() -> None:
            if ending is Ending.INTERRUPTED:
                log.warning("%s", line)
            else:
                telemetry.report_from_housekeeper(job, error, line, final=ending is Ending.FAILED)

        self._ended[claim.worker][claim.ticket] = ending, report
        return outcome

    def _report(self, worker: str) -> list[Ending]:
        ended = self._ended.pop(worker, {}).values()
        for _, report in ended:
            report()
        return [ending for ending, _ in ended]


def unstarted_or_done(claim: Claim, mark: int | None) -> Outcome:
    """The outcome of a job that its worker is not running."""
    if mark == DONE:
        return _if_readable(lambda claim, payload: outcomes.succeeded(claim, payload.meta), claim)
    return outcomes.given_back(claim)


def _if_readable(decide: Callable[[Claim, Payload], Outcome], claim: Claim) -> Outcome:
    try:
        return decide(claim, claim.format.read(claim.raw))
    except BadPayload as error:
        return outcomes.unreadable(claim, error)
