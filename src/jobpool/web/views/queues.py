"""Every queue, and why its jobs wait."""

from collections.abc import Callable
from typing import Any

from flask import Blueprint, render_template

from jobpool.fleet import Queue
from jobpool.web.findings import tone_of
from jobpool.web.views.listing import choice, given, sliced
from jobpool.web.visit import visit

pages = Blueprint("queues", __name__)

ORDERS: dict[str, Callable[[Queue], Any]] = {
    "waiting": lambda queue: (-queue.waiting, not queue.paused),
    "oldest": lambda queue: -(queue.oldest or 0),
    "name": lambda queue: queue.name,
}


@pages.get("/queues")
def index() -> str:
    order, wanted = choice("sort", ORDERS, "waiting"), (given("q") or "").casefold()
    queues = [queue for queue in visit.fleet.queues() if wanted in queue.name.casefold()]
    return render_template(
        "queues.html",
        page=sliced(sorted(queues, key=ORDERS[order])),
        order=order,
        waiting=sum(queue.waiting for queue in queues),
        pauses=visit.fleet.pauses(),
        tone_of=tone_of,
    )
