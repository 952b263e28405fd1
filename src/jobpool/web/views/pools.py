"""Pools, their workers, and what those are running."""

from collections.abc import Sequence
from typing import Any

from flask import Blueprint, render_template

from jobpool.queue.pools import JobInfo, PoolInfo, WorkerInfo
from jobpool.web.views.listing import Slice, given, sliced
from jobpool.web.visit import visit

pages = Blueprint("pools", __name__)

POOLS, WORKERS_IN_A_LIST = 8, 12


@pages.get("/pools")
def index() -> str:
    """One pool that is chosen shows all its workers, in pages. Several show their busiest."""
    pools = sorted(visit.fleet.pools(), key=lambda pool: pool.healthy)
    if chosen := [pool for pool in pools if pool.id == given("id")]:
        page: Slice[Any] = sliced(chosen[0].workers)
        shown = [(chosen[0], page.items)]
    else:
        page = sliced(pools, POOLS)
        shown = [(pool, _busiest(pool)) for pool in page.items]
    return render_template(
        "pools.html", pools=pools, shown=shown, page=page, chosen=chosen, progress=_progress
    )


def _busiest(pool: PoolInfo) -> Sequence[WorkerInfo]:
    if len(pool.workers) <= WORKERS_IN_A_LIST:
        return pool.workers
    return sorted(pool.workers, key=lambda worker: not worker.running)[:WORKERS_IN_A_LIST]


def _progress(job: JobInfo) -> float | None:
    return visit.fleet.progress(job.id) if job.id else None
