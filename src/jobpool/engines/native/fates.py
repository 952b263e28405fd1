"""What becomes of the jobs that a worker can no longer settle itself."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile
from pathlib import Path

from jobpool.engines.native import attempt
from jobpool.engines.native.ledger import CUT_SHORT, DONE, UNDER_WAY, Ledger
from jobpool.pool.row import Row, State, Verdict
from jobpool.pool.worker.runs import interrupt_for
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


def after_death(
    claims: list[Claim], row: Row, jobs: Mapping[str, AnyJob], stack: str
) -> tuple[list[Outcome], list[str]]:
    """The worker died on this host, so its ledger says which jobs it was running.

    Also returns what to log, once Redis has taken the outcomes.
    """
    news = []
    marks = Ledger(row).marks()
    running = {ticket for ticket, mark in marks.items() if mark in UNDER_WAY}
    overdue = {ticket for ticket in running if marks[ticket] == CUT_SHORT or len(running) == 1}
    verdict = row.killed_for
    left_in_peace = row.state == State.LEAVING and not row.running and not row.trouble
    if verdict is Verdict.SHUTDOWN or left_in_peace:
        running = set()
    elif verdict and overdue:
        running = overdue

    def blame(claim: Claim, payload: Payload) -> Outcome:
        if verdict and overdue:
            job = jobs.get(payload.name)
            retries = job.retries if job and verdict is Verdict.TIMEOUT else 0
            outcome = outcomes.raised(claim, payload.meta, _killed(row, stack), retries, None)
        else:
            outcome = outcomes.died(claim, payload.meta, row.how_it_died, alone=len(running) == 1)
        news.append(f"{payload.name:.200} lost its worker; {outcomes.describe(outcome)}")
        return outcome

    settled = [
        _if_readable(claim, partial(blame, claim))
        if claim.ticket in running
        else of_unstarted_or_done(claim, marks.get(claim.ticket))
        for claim in claims
    ]
    return settled, news


def after_silence(claims: list[Claim]) -> list[Outcome]:
    """Its host is gone, and with it all knowledge of which of them had begun."""

    def died(claim: Claim, payload: Payload) -> Outcome:
        return outcomes.died(
            claim, payload.meta, "went silent with its host", alone=len(claims) == 1
        )

    return [_if_readable(claim, partial(died, claim)) for claim in claims]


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
        for file, line, function in takewhile(lambda place: place[0] != attempt.__file__, places)
        if not file.startswith(OUR_CODE)
    ]
    return Failure(type(interrupt).__name__, f"{interrupt}, did not end, and was killed", backtrace)
