"""Recovery: settling the jobs of a worker that has died, here or with another host."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

from jobpool.engines import faults
from jobpool.engines.claiming import in_flight
from jobpool.engines.claiming.in_flight import BUFFERED, DONE, INTERRUPTED, NEXT_TICKET, UNDER_WAY
from jobpool.engines.claiming.outcome_buffer import read_buffered
from jobpool.pool.engine import Death, Ending, WorkerIdentity
from jobpool.pool.log import log
from jobpool.queue import outcomes
from jobpool.queue.claims import Claim, Claims, Outcome
from jobpool.queue.errors import BadPayload, RedisUnavailable
from jobpool.queue.payload import Payload


class Recovery:
    """Settles each job of a lost worker, and logs that once Redis has taken the outcomes.

    An engine's subclass decides on the jobs that were running, or may have been.
    """

    def __init__(self, claims: Claims) -> None:
        self.claims = claims
        # By worker and ticket, since an outage may have a page repeated.
        self._ended = defaultdict[str, dict[int, tuple[Ending, Callable[[], None]]]](dict)

    def blamed(self, claim: Claim, death: Death, *, killed: bool, alone: bool) -> Outcome:
        """Its worker died under it, or was `killed` for its timeout or abort."""
        raise NotImplementedError

    def interrupted(self, claim: Claim, death: Death) -> Outcome:
        """Its worker died under it, through no fault of this job's."""
        raise NotImplementedError

    def silenced(self, claim: Claim, *, alone: bool, in_doubt: bool) -> Outcome:
        """Its worker went silent, and nobody knows whether it had begun."""
        raise NotImplementedError

    def note(self, claim: Claim, ending: Ending, report: Callable[[], None]) -> None:
        """Count this ending, and call `report`, once Redis has the claim's outcome."""
        self._ended[claim.worker][claim.ticket] = ending, report

    def after_death(self, worker: WorkerIdentity, death: Death) -> Sequence[Ending]:
        """The worker died on this host, so its marks say which jobs it was running."""
        name, marks = in_flight.worker_name(worker), in_flight.marks_of(worker)
        running = [ticket for ticket, mark in marks.items() if mark in UNDER_WAY]
        overdue = [t for t in running if marks[t] == INTERRUPTED or len(running) == 1]
        killed = bool(death.killed_for and overdue)
        blamed = [] if death.blameless else overdue if killed else running
        buffered = buffered_outcomes(worker, marks)

        def decide(claim: Claim) -> Outcome:
            if claim.ticket in blamed:
                return self.blamed(claim, death, killed=killed, alone=len(running) == 1)
            if claim.ticket in running:
                return self.interrupted(claim, death)
            return buffered.get(claim.ticket) or unstarted_or_done(claim, marks.get(claim.ticket))

        try:  # a standing claim may take a job until Redis sees its socket close
            while not all(self.claims.settle("dead", self.claims.tickets([name]), decide)):
                pass
        except RedisUnavailable:
            if worker.scratch[NEXT_TICKET]:  # else it held no job, and its lease will expire
                raise
        return self._report(name)

    def after_silence(self, workers: Sequence[str]) -> None:
        """Their hosts are gone, and with them all knowledge of which jobs had begun."""
        # One by one, since each may hold a thousand.
        held = {name: self.claims.tickets([name])[name] for name in workers}
        doubted = faults.in_doubt([name for name in held if held[name]], in_flight.host_of)

        for name, tickets in held.items():
            decide = partial(self.silenced, alone=len(tickets) == 1, in_doubt=name in doubted)
            (forgotten,) = self.claims.settle("silent", {name: tickets}, decide)
            if forgotten and tickets:
                log.warning(
                    "took back %d job(s) from %s, which has gone silent", len(tickets), name
                )
                self._report(name)
            self._ended.pop(name, None)

    def _report(self, worker: str) -> list[Ending]:
        ended = self._ended.pop(worker, {}).values()
        for _, report in ended:
            report()
        return [ending for ending, _ in ended]


def buffered_outcomes(worker: WorkerIdentity, marks: dict[int, int]) -> dict[int, Outcome]:
    """By ticket, the outcomes that a worker with these marks has made and not yet reported."""
    found = read_buffered(worker) if BUFFERED in marks.values() else {}
    return {ticket: found[ticket] for ticket in found if marks.get(ticket) == BUFFERED}


def unstarted_or_done(claim: Claim, mark: int | None) -> Outcome:
    """The outcome of a job that its worker is not running, going by its mark alone."""
    if mark == DONE:
        return if_readable(lambda claim, payload: outcomes.succeeded(claim, payload.meta), claim)
    return outcomes.given_back(claim)


def if_readable(decide: Callable[[Claim, Payload], Outcome], claim: Claim) -> Outcome:
    try:
        return decide(claim, claim.format.read(claim.raw))
    except BadPayload as error:
        return outcomes.unreadable(claim, error)
