"""`scale`, `pause` and `resume`, which outlast respawns, reloads and swaps."""

import click

from jobpool.cli.common import ask, selects_pool
from jobpool.config import parse_count
from jobpool.daemon.options import Selection
from jobpool.daemon.registry import find_pool
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable


@click.command()
@selects_pool
@click.argument("group")
@click.argument("count")
def scale(selection: Selection, group: str, count: str) -> None:
    """Give GROUP another COUNT of workers, such as 8 or 2..8.

    GROUP is a queue list as the config has it, such as high,low. No job is interrupted. The count
    holds through reloads and swaps, until the group's count changes in the file.
    """
    wanted = parse_count(count)
    answer = ask(find_pool(selection), "scale", group=group, count=count)
    click.echo(f"scaled {answer['group']} to {wanted}")


@click.command()
@selects_pool
def pause(selection: Selection) -> None:
    """Start no more jobs until `resume`; running jobs go on."""
    ask(find_pool(selection), "pause", paused=True)
    click.echo("paused")


@click.command()
@selects_pool
def resume(selection: Selection) -> None:
    """Take jobs again after `pause`.

    It fails if a pause that is set in Redis still holds all jobs, and says how to lift that.
    """
    run_dir = find_pool(selection)
    ask(run_dir, "pause", paused=False)
    figures = ask(run_dir, "describe", fresh=True)["figures"] or {}
    pauses = [printable(pause) for pause in figures.get("pauses", ())]
    if figures.get("all_paused"):
        raise Refused(f"the pool itself is not paused now, but {'; '.join(pauses)}")
    click.echo("\nnote: ".join(["resumed", *pauses]))
