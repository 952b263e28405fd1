"""`reload`, `swap` and `stop`, each of which waits for its outcome."""

import contextlib
import signal
import time
from typing import Any

import click
import psutil

from jobpool.cli.common import ask, selects_pool
from jobpool.daemon.options import Selection
from jobpool.daemon.registry import find_pool, manager_of
from jobpool.pool.control import Refused


@click.command()
@selects_pool
def reload(selection: Selection) -> None:
    """Read the config again and replace the workers; the code stays."""
    click.echo(f"reloaded ({_see_through(selection, 'reload')['summary']})")


@click.command()
@selects_pool
def swap(selection: Selection) -> None:
    """Deploy the code that is on disk now, without a pause."""
    click.echo(_see_through(selection, "swap")["message"])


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
