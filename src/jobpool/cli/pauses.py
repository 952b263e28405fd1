"""`pause` and `resume` with `--queue` or `--everywhere`."""

from collections.abc import Sequence

import click

from jobpool.cli.target import fleet_of
from jobpool.daemon.options import Selection
from jobpool.pool.processes import printable
from jobpool.queue.enqueuer import checked_queue
from jobpool.queue.pauses import EVERYWHERE, described


def set_pauses(
    selection: Selection, queues: Sequence[str], everywhere: bool, *, paused: bool
) -> None:
    if queues and everywhere:
        raise click.UsageError("give --queue or --everywhere, not both")
    try:
        names: list[str | None] = [*map(checked_queue, queues)] or [None]
    except ValueError as error:
        raise click.UsageError(printable(str(error))) from None
    fleet = fleet_of(selection, may_create=paused)
    known, before = {queue.name for queue in fleet.queues()}, fleet.pauses()
    for name in names:
        (fleet.pause if paused else fleet.resume)(name)
        what = "all queues" if name is None else name
        if paused:
            click.echo(printable(f"paused {what} on all hosts"))
        elif name in before.queues or (name is None and before.everywhere):
            click.echo(printable(f"resumed {what}"))
        else:
            click.echo(printable(f"there was no such pause of {what}"))
        if paused and name and name not in known:
            click.echo(printable(f"note: no queue is named {name} so far; see `jobpool queues`"))
    if not paused:
        after = fleet.pauses()
        for each in described([*after.queues, *[EVERYWHERE] * bool(after.everywhere)]):
            click.echo(printable(f"note: {each.in_words}"))
