"""Jobs by state, the search, and the page of one job."""

import re
from typing import NamedTuple, cast

import msgspec
from flask import Blueprint, redirect, render_template
from flask.typing import ResponseReturnValue

from jobpool.fleet import Filter, JobDetail
from jobpool.queue.failure import Failure
from jobpool.queue.status import State
from jobpool.web import masking, tracebacks
from jobpool.web.arguments import ON_A_PAGE, Arguments, cut
from jobpool.web.views.listing import PAGE, checked, choice, filter_in_address, given
from jobpool.web.visit import url, visit

pages = Blueprint("jobs", __name__)

STATES = ("waiting", "running", "scheduled", "failed", "succeeded", "cancelled", "all")
MOST_TRACEBACKS = 10


@pages.get("/jobs")
def index() -> str:
    state, where = choice("state", STATES, "waiting"), filter_in_address()
    if wanted := given("q"):
        where = msgspec.structs.replace(
            where,
            text=_quick_filter(wanted),
            test=lambda job: Arguments(job, visit.signatures).is_found_by(wanted),
        )
    with checked():
        page = visit.fleet.jobs(
            None if state == "all" else cast(State, state),
            where,
            cursor=given("cursor"),
            limit=PAGE,
        )
    filtered = where != Filter()
    return render_template(
        "jobs.html",
        state=state,
        states=STATES,
        page=page,
        filtered=filtered,
        searches=where != Filter(queue=where.queue, engine=where.engine),  # too dear to repeat
        counts={} if filtered else visit.fleet.counts(),
    )


def _quick_filter(wanted: str) -> str | None:
    """A word by which the fleet skips most jobs. It writes arguments as JSON, and not as a call.

    It sees them unmasked, so how far a step gets could tell a read-only user a secret.
    """
    return max(re.findall(r"[\w.@-]+", wanted), key=len, default=None) if visit.may_change else None


@pages.get("/search")
def search() -> ResponseReturnValue:
    """An id leads straight to its job, if that can be found at once."""
    if (wanted := given("q")) and (found := visit.fleet.job(wanted)):
        return redirect(url("jobs.show", id=found.job.id, ref=found.job.ref))
    return redirect(url("jobs.index", state="all", q=wanted))


@pages.get("/job")
def show() -> ResponseReturnValue:
    with checked():
        detail = visit.fleet.job(given("id") or "", ref=given("ref") or "")
    if detail is None:
        return render_template("job_gone.html", id=given("id") or ""), 404
    arguments = Arguments(detail.job, visit.signatures)
    return render_template(
        "job.html",
        detail=detail,
        job=detail.job,
        arguments=arguments,
        headers=masking.masked(cut(detail.headers, ON_A_PAGE)),
        error=_last_error(detail, arguments),
        errors={
            attempt.number: _shown(attempt.error, arguments)
            for attempt in detail.attempts[-MOST_TRACEBACKS:]
            if attempt.error
        },
    )


class ShownError(NamedTuple):
    """A failure without its secrets."""

    exception: str
    message: str
    sections: list[tuple[bool, list[tracebacks.Frame]]]
    text: str  # to copy


def _last_error(detail: JobDetail, arguments: Arguments) -> ShownError | None:
    job = detail.job
    if not (job.exception or job.error):
        return None
    recorded = detail.attempts[-1].error if detail.attempts else None
    traceback = detail.traceback or (recorded.traceback if recorded else "")
    failure = Failure(job.exception or "", job.error or "", detail.backtrace, traceback=traceback)
    return _shown(failure, arguments)


def _shown(failure: Failure, arguments: Arguments) -> ShownError:
    traceback = arguments.hide_in(failure.traceback)
    backtrace = arguments.hide_in("\n".join(map(str, failure.backtrace)))
    sections = tracebacks.sections(traceback, backtrace.splitlines())
    message = arguments.hide_in(failure.error)
    return ShownError(failure.exception, message, sections, traceback or backtrace)
