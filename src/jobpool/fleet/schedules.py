"""The schedules of all engines."""

from collections.abc import Callable, Iterator
from functools import partial

from jobpool.fleet.lists.rows import moment
from jobpool.fleet.types import Schedule
from jobpool.queue import beat, schedules
from jobpool.queue.client import Client
from jobpool.queue.cron import Calendar

Runnable = tuple[Schedule, Callable[[], str | None]]  # the function gives the job's id, if it ran


def of_cron(client: Client) -> Iterator[Runnable]:
    now = client.now()
    for each, last in schedules.published(client):
        following = moment(Calendar(each.cron, each.zone).next_tick(now) * 1e6)
        names = each.id.removeprefix("cron:"), each.job, "native", each.queue
        schedule = Schedule(*names, each.cron, each.zone, moment(last) if last else None, following)
        yield schedule, partial(_run, client, each)


def of_beat(client: Client) -> Iterator[Runnable]:
    for app, entries in beat.schedules(client).items():
        for each in entries:
            last, following = (moment(at * 1e6) if at else None for at in (each.last, each.next))
            names = each.name, each.task, "celery", each.queue
            schedule = Schedule(*names, each.words, each.zone, last, following)
            yield schedule, partial(beat.ask_to_run, client, app, each.name)


def _run(client: Client, definition: schedules.Definition) -> str | None:
    return definition.id if definition.enqueue(client) else None
