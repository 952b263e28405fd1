"""What becomes of the jobs that a worker can no longer settle itself."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path

from jobpool.engines.native import executor
from jobpool.engines.native.in_flight import DONE, INTERRUPTED, UNDER_WAY, InFlight
from jobpool.pool.log import log
from jobpool.pool.worker.running_jobs import interrupt_for
from jobpool.pool.worker_state import Ending, Row, State, StopReason
from jobpool.queue import outcome as outcomes
from jobpool.queue import payload as payloads
from jobpool.queue.errors import BadPayload
from jobpool.queue.job import AnyJob
from jobpool.queue.outcome import Claim, Failure, Outcome
from jobpool.queue.payload import Payload

OUR_CODE = f"{Path(__file__).parents[2]}/"


def of_unstarted_or_done(claim: Claim, mark: int | None) -> Outcome:
    if mark == DONE:
        return _if_readable(claim, lambda payload: outcomes.succeeded(claim, payload.meta))
    return outcomes.given_back(claim)


class Recovery:
    """Decides on each job of a lost worker, and remembers how those that it was running ended.

    `in_doubt` says that other workers on its host died with jobs at the same moment.
    """

    def __init__(self, jobs: Mapping[str, AnyJob], *, in_doubt: bool) -> None:
        self.jobs, self.in_doubt = jobs, in_doubt
        self._ended: dict[int, tuple[Ending, str]] = {}  # by ticket, as a page may be repeated

    def report(self) -> list[Ending]:
        """Log how the jobs ended, and return that. Call it once Redis has taken the outcomes."""
        for ending, line in self._ended.values():
            (log.warning if ending is Ending.INTERRUPTED else log.error)("%s", line)
        return [ending for ending, _ in self._ended.values()]

    def _note(self, payload: Payload, how: str, outcome: Outcome) -> Outcome:
        line = f"{payload.name:.200} lost its worker, which {how}; {outcomes.describe(outcome)}"
        self._ended[outcome.ticket] = executor.ENDINGS[outcome.to], line
        return outcome


class AfterDeath(Recovery):
    """The worker died on this host, so its ledger says which jobs it was running."""

    def __init__(self, row: Row, jobs: Mapping[str, AnyJob], stack: str, *, in_doubt: bool) -> None:
        super().__init__(jobs, in_doubt=in_doubt)
        self._row, self._stack = row, stack
        self._marks = marks = InFlight(row).marks()
        running = {ticket for ticket, mark in marks.items() if mark in UNDER_WAY}
        overdue = {
            ticket for ticket in running if marks[ticket] == INTERRUPTED or len(running) == 1
        }
        self._verdict = row.killed_for if overdue else StopReason.NONE
        left_in_peace = row.state == State.LEAVING and not row.running and not row.trouble
        if row.killed_for is StopReason.SHUTDOWN or left_in_peace:
            running = set()
        elif self._verdict:
            running = overdue
        self._running = running

    def decide(self, claim: Claim) -> Outcome:
        if claim.ticket in self._running:
            return _if_readable(claim, partial(self._blame, claim))
        return of_unstarted_or_done(claim, self._marks.get(claim.ticket))

    def _blame(self, claim: Claim, payload: Payload) -> Outcome:
        meta, how = payload.meta, self._row.how_it_died
        if self._verdict:
            job = self.jobs.get(payload.name)
            retries = job.retries if job and self._verdict is StopReason.TIMEOUT else 0
            failure = _killed(self._row, self._stack)
            how = f"was killed for its {failure.exception}"
            outcome = outcomes.raised(claim, meta, failure, retries, None)
        elif len(self._running) == 1:
            outcome = outcomes.died(claim, meta, how, alone=True, in_doubt=self.in_doubt)
        else:
            outcome = outcomes.died_overlapping(claim, meta, how)
        return self._note(payload, how, outcome)


class AfterSilence(Recovery):
    """The worker's host is gone, and with it all knowledge of which jobs had begun."""

    def __init__(self, held: int, jobs: Mapping[str, AnyJob], *, in_doubt: bool) -> None:
        super().__init__(jobs, in_doubt=in_doubt)
        self._alone = held == 1

    def decide(self, claim: Claim) -> Outcome:
        return _if_readable(claim, partial(self._blame, claim))

    def _blame(self, claim: Claim, payload: Payload) -> Outcome:
        meta, job, how = payload.meta, self.jobs.get(payload.name), "went silent with its host"
        if job and job.is_async and not self._alone:
            return outcomes.died_overlapping(claim, meta, how)
        outcome = outcomes.died(claim, meta, how, alone=self._alone, in_doubt=self.in_doubt)
        return self._note(payload, how, outcome) if outcome.to == "failed" else outcome


def _if_readable(claim: Claim, decide: Callable[[Payload], Outcome]) -> Outcome:
    try:
        return decide(payloads.read(claim.raw))
    except BadPayload as error:
        return outcomes.unreadable(claim, error)


def _killed(row: Row, stack: str) -> Failure:
    interrupt = interrupt_for(row.killed_for, round(row.deadline - row.started, 3))
    main_thread = stack.strip().rpartition("\n\n")[2]  # faulthandler lists it last
    places = re.findall(r'File "(.*)", line (\d+) in (.*)', main_thread)
    backtrace = [
        f"{file}:{line}:in {function}"
        for file, line, function in takewhile(lambda place: place[0] != executor.__file__, places)
        if not file.startswith(OUR_CODE)
    ]
    return Failure(type(interrupt).__name__, f"{interrupt}, did not end, and was killed", backtrace)
