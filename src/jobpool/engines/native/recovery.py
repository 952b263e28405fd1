"""What becomes of a native job that has lost its worker."""

from collections.abc import Callable, Mapping

from jobpool.engines.claiming.recovery import Recovery, if_readable
from jobpool.engines.faults import SILENT
from jobpool.engines.native import executor
from jobpool.integrations import telemetry
from jobpool.pool.engine import Death, Ending, JobTimeout, WorkerDied
from jobpool.pool.log import log
from jobpool.queue import failure_hooks, outcomes
from jobpool.queue.claims import Claim, Claims, Outcome
from jobpool.queue.failure import Failure, import_path
from jobpool.queue.job import AnyJob
from jobpool.queue.payload import Payload


class NativeRecovery(Recovery):
    """Runs such a job again, until it has used up its deliveries or its retries."""

    def __init__(self, claims: Claims, jobs: Mapping[str, AnyJob]) -> None:
        super().__init__(claims)
        self._jobs = jobs

    def blamed(self, claim: Claim, death: Death, *, killed: bool, alone: bool) -> Outcome:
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
            elif alone:
                outcome = outcomes.died(claim, meta, how, alone=True, in_doubt=death.in_doubt)
            else:
                outcome = outcomes.died_overlapping(claim, meta, how)
            return self._note(claim, payload, how, death.as_error(), outcome)

        return self._blame(blame, claim)

    def interrupted(self, claim: Claim, death: Death) -> Outcome:
        return outcomes.interrupted(claim, Failure("WorkerDied", f"its worker {death.how}"))

    def silenced(self, claim: Claim, *, alone: bool, in_doubt: bool) -> Outcome:
        def blame(claim: Claim, payload: Payload) -> Outcome:
            job = self._jobs.get(payload.name)
            if job and job.is_async and not alone:
                return outcomes.died_overlapping(claim, payload.meta, SILENT)
            outcome = outcomes.died(claim, payload.meta, SILENT, alone=alone, in_doubt=in_doubt)
            if outcome.to == "failed":
                self._note(claim, payload, SILENT, WorkerDied(f"the worker {SILENT}"), outcome)
            return outcome

        return self._blame(blame, claim)

    def _blame(self, decide: Callable[[Claim, Payload], Outcome], claim: Claim) -> Outcome:
        return failure_hooks.with_notice(claim, if_readable(decide, claim), self._jobs)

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

        self.note(claim, ending, report)
        return outcome
