"""The commands that steer a running pool, each of which waits for its outcome."""

import contextlib
import signal
import time
from typing import Any

import click
import msgspec
import psutil

from jobpool.cli.common import Command, ask, selects_pool
from jobpool.cli.watch import Watch
from jobpool.config import parse_count, values
from jobpool.config.errors import located
from jobpool.daemon.options import Selection
from jobpool.daemon.registry import find_pool, manager_of
from jobpool.pool.control import Description, Refused
from jobpool.pool.processes import printable


@click.command()
@selects_pool
def reload(selection: Selection) -> None:
    """Read the config again and replace the workers; the code stays."""
    click.echo(f"reloaded ({_see_through(selection, 'reload')['summary']})")


@click.command()
@selects_pool
@click.option("--watch", metavar="DURATION", default="0", help="Then watch the jobs for so long.")
def swap(selection: Selection, watch: str) -> None:
    """Deploy the code that is on disk now, without a pause.

    With --watch it exits with 1 as soon as a job has made 20 attempts of which over half failed,
    where under a tenth did before. The new release is left running.
    """
    with located("--watch"):
        seconds = values.duration(at_least=0)(watch)
    watcher = Watch(find_pool(selection), selection) if seconds else None
    click.echo(_see_through(selection, "swap")["message"])
    if watcher:
        click.echo(watcher.run(seconds))


@click.command()
@selects_pool
def stop(selection: Selection) -> None:
    """Let the running jobs finish, then stop the pool."""
    run_dir, stopped = find_pool(selection), None
    # A swap may just have passed the pool on, so go on until no manager is left.
    while (pid := manager_of(run_dir)) is not None:
        if not pid:
            raise Refused("the pool runs in another PID namespace; stop it from there")
        if stopped is None or stopped.pid != pid:
            with contextlib.suppress(psutil.NoSuchProcess):
                stopped = psutil.Process(pid)
                stopped.send_signal(signal.SIGQUIT)
        time.sleep(0.01)
    with contextlib.suppress(psutil.NoSuchProcess):
        while stopped and stopped.is_running() and stopped.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.005)
    click.echo("stopped")


def _see_through(selection: Selection, command: str) -> dict[str, Any]:
    """The manager bounds the wait for the outcome, provided that it answers at all."""
    run_dir = find_pool(selection)
    ask(run_dir, "describe")
    return ask(run_dir, command, None)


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


def _pause_options(command: Command) -> Command:
    everywhere = click.option("--everywhere", is_flag=True, help="All queues, on all hosts.")
    queue = click.option(
        "-q", "--queue", "queues", multiple=True, metavar="NAME", help="This queue, on all hosts."
    )
    return queue(everywhere(command))


@click.command()
@selects_pool
@_pause_options
def pause(selection: Selection, queues: tuple[str, ...], everywhere: bool) -> None:
    """Start no more jobs until `resume`; running jobs go on.

    Without an option it pauses this pool. With one, the pause is kept in Redis, and holds for all
    pools and through restarts.
    """
    if queues or everywhere:
        from jobpool.cli.pauses import set_pauses  # which needs Redis's client

        set_pauses(selection, queues, everywhere, paused=True)
        return
    ask(find_pool(selection), "pause", paused=True)
    click.echo("paused")


@click.command()
@selects_pool
@_pause_options
def resume(selection: Selection, queues: tuple[str, ...], everywhere: bool) -> None:
    """Take jobs again after `pause` with the same options.

    Without one, it fails if a pause in Redis still holds all jobs, and says how to lift that.
    """
    if queues or everywhere:
        from jobpool.cli.pauses import set_pauses

        set_pauses(selection, queues, everywhere, paused=False)
        return
    run_dir = find_pool(selection)
    ask(run_dir, "pause", paused=False)
    stats = msgspec.convert(ask(run_dir, "describe", fresh=True), Description).stats
    pauses = list(map(printable, stats.pauses if stats else ()))
    if stats and stats.all_paused:
        raise Refused(f"the pool itself is not paused now, but {'; '.join(pauses)}")
    click.echo("\nnote: ".join(["resumed", *pauses]))
