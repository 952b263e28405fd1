"""Failures, grouped by job and exception."""

from flask import Blueprint, render_template

from jobpool.fleet import FailureGroup
from jobpool.web.arguments import IN_A_ROW, Arguments
from jobpool.web.views.listing import checked, filter_in_address, given, sliced
from jobpool.web.visit import visit

pages = Blueprint("failures", __name__)

GROUPS = 25


@pages.get("/failures")
def index() -> str:
    with checked():
        step = visit.fleet.failure_groups(filter_in_address(), cursor=given("cursor"))
    return render_template(
        "failures.html", step=step, page=sliced(step.items, GROUPS), latest_error=_latest_error
    )


def _latest_error(group: FailureGroup) -> str:
    """It is read again with its job, since only the arguments tell what it must not quote."""
    if not (latest := visit.fleet.job(ref=group.latest)):
        return ""
    return Arguments(latest.job, visit.signatures).hide_in(group.error, IN_A_ROW)
