"""What decides when jobs run: schedules, limits and batches."""

from flask import Blueprint, render_template

from jobpool.web.views.listing import PAGE, checked, given, sliced
from jobpool.web.visit import visit

pages = Blueprint("flow", __name__)


@pages.get("/schedules")
def schedules() -> str:
    return render_template("schedules.html", page=sliced(visit.fleet.schedules()))


@pages.get("/limits")
def limits() -> str:
    return render_template("limits.html", page=sliced(visit.fleet.limits(), 20))


@pages.get("/batches")
def batches() -> str:
    with checked():
        page = visit.fleet.batches(cursor=given("cursor"), limit=PAGE)
    return render_template("batches.html", page=page)
