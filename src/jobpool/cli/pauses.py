"""`pause` and `resume` with `--queue` or `--everywhere`."""

import shlex
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase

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
    for unknown in set(queues) - known if paused else ():
        _refuse_glob(unknown, known)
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


def _refuse_glob(name: str, known: Collection[str]) -> None:
    """Taken as a name, it would pause nothing, and seem to have worked."""
    if set(name) & set("*?["):
        meant = sorted(queue for queue in known if fnmatchcase(queue, name))
        options = "".join(f" --queue {shlex.quote(queue)}" for queue in meant[:20])
        hint = f"write{options}{' ...' * bool(meant[20:])}" if meant else "see `jobpool queues`"
        raise click.UsageError(printable(f"--queue takes a name, and {name} is a glob; {hint}"))
