"""Is anything wrong, and what have the jobs been doing?"""

import heapq

from flask import Blueprint, render_template

from jobpool.queue.history import SPANS, History
from jobpool.web import findings, formats
from jobpool.web.charts import COUNT_STEPS, SECOND_STEPS, Chart
from jobpool.web.views.listing import choice, sliced
from jobpool.web.visit import visit

pages = Blueprint("overview", __name__)

ROWS = 6
SHORTEST_PERIOD = 20  # seconds that the period in progress needs to give a steady rate


@pages.get("/")
def index() -> str:
    fleet, span = visit.fleet, choice("span", SPANS, "hour")
    queues, pools, hour = fleet.queues(), fleet.pools(), fleet.history("hour")
    counts = fleet.counts()
    history = hour if span == "hour" else fleet.history(span)
    failures = fleet.jobs("failed", limit=1).items
    found = [
        *findings.of_pools(pools, counts),
        *findings.of_failures(hour, counts.failed, failures),
        *findings.of_queues(queues, fleet.pauses()),
    ]
    groups = [group for pool in pools if pool.serving for group in pool.groups]
    return render_template(
        "overview.html",
        findings=sorted(found, key=lambda finding: finding.tone),
        counts=counts,
        pools=sum(pool.serving for pool in pools),
        workers=sum(group.ready for group in groups),
        oldest=max(queues, key=lambda queue: queue.oldest or 0, default=None),
        queues=heapq.nlargest(ROWS, queues, key=lambda queue: queue.waiting),
        queues_with_jobs=sum(queue.waiting > 0 for queue in queues),
        history=history,
        charts=_charts(history),
        job_figures=list(fleet.job_figures().items())[:ROWS],
        tone_of=findings.tone_of,
    )


@pages.get("/figures")
def by_job() -> str:
    return render_template("job_figures.html", page=sliced([*visit.fleet.job_figures().items()]))


def _charts(history: History) -> list[Chart]:
    """Throughput, failures and waiting time."""
    figures = [point.figures for point in history.points]
    rates: list[float | None] = [each.attempts * 60 / history.step for each in figures]
    begun = history.now - history.points[-1].start
    rates[-1] = figures[-1].attempts * 60 / max(begun, 1)
    if begun < SHORTEST_PERIOD and figures[-2].attempts:
        rates[-1] = (figures[-2].attempts + figures[-1].attempts) * 60 / (history.step + begun)
    return [
        Chart(
            history,
            rates,
            visit.zone,
            COUNT_STEPS,
            formats.compact,
            in_words=lambda rate: f"{formats.number(rate)} a minute",
        ),
        Chart(
            history,
            [each.failures for each in figures],
            visit.zone,
            COUNT_STEPS,
            on_axis=formats.compact,
            in_words=lambda count: f"{formats.number(count)} failed",
        ),
        Chart(
            history,
            [each.mean_wait for each in figures],
            visit.zone,
            SECOND_STEPS,
            on_axis=formats.duration,
            in_words=formats.duration,
        ),
    ]
