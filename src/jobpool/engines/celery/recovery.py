"""What the housekeeper does with a task that has lost its worker."""

from collections.abc import Mapping

from celery import Task
from msgspec.structs import replace

from jobpool.engines.celery.loss import Cause, Loss
from jobpool.engines.claiming.recovery import Recovery
from jobpool.engines.faults import SILENT
from jobpool.pool.engine import Death, Ending, JobTimeout
from jobpool.pool.log import log
from jobpool.queue import celery, outcomes
from jobpool.queue.claims import Claim, Claims, Outcome
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure import Failure


class CeleryRecovery(Recovery):
    """Puts back what is sure to run again, and hands all else over to a worker."""

    def __init__(self, claims: Claims, tasks: Mapping[str, Task]) -> None:
        super().__init__(claims)
        self._late = {name for name, task in tasks.items() if task.acks_late}

    def blamed(self, claim: Claim, death: Death, *, killed: bool, alone: bool) -> Outcome:
        cause: Cause = "vanished" if death.with_manager else "died"
        how = death.how
        if killed:
            cause = "timeout" if isinstance(death.killed_for, JobTimeout) else "aborted"
            how = f"was killed, as {death.killed_for}"
        loss = Loss(cause, how, claim.queue, death.backtrace, alone, death.in_doubt)
        return self._lost(claim, loss)

    def interrupted(self, claim: Claim, death: Death) -> Outcome:
        return self._lost(claim, Loss("stopped", death.how, claim.queue))

    def silenced(self, claim: Claim, *, alone: bool, in_doubt: bool) -> Outcome:
        return self._lost(claim, Loss("vanished", SILENT, claim.queue, [], alone, in_doubt))

    def _lost(self, claim: Claim, loss: Loss) -> Outcome:
        try:
            envelope = celery.parse(claim.raw)
            task, meta = celery.describe(envelope), celery.meta_of(envelope)
            earlier = Loss.of(envelope)
        except BadPayload as error:
            return outcomes.unreadable(claim, error)
        if not earlier:
            loss = replace(loss, queue=celery.home_of(envelope, claim.queue))
            runs_again = loss.is_from_outside and task.name in self._late
            outcome = (loss.rerun(claim, meta) if runs_again else None) or loss.hand_over(claim)
        elif earlier.handovers + 1 < outcomes.MAX_DELIVERIES:
            outcome = replace(earlier, handovers=earlier.handovers + 1).hand_over(claim)
        else:
            why = f"its worker {earlier.how}, and so was each that set out to store that failure"
            outcome = earlier.failed(claim, meta, Failure("WorkerLostError", why))
        if loss.how != SILENT or outcome.to == "failed":  # a host's are told of all at once
            line = f"{task.name:.200} {task.id:.200} lost its worker, which {loss.how}"
            ending = Ending.FAILED if outcome.to == "failed" else Ending.INTERRUPTED
            self.note(claim, ending, lambda: log.warning("%s", line))
        return outcome
