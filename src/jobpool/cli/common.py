"""What the commands share: the options that choose a pool, and talking to its manager."""

import functools
import time
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import click

from jobpool.daemon.options import Selection
from jobpool.daemon.registry import NOT_RUNNING, manager_of
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.run_dir import RunDir

Command = Callable[..., None]

FILE = click.Path(dir_okay=False, readable=False)
_FOLDER = click.Path(file_okay=False, readable=False)
SELECTION_OPTIONS = (
    click.option("-c", "--config", type=FILE, help="The config file.  [default: pool.yml]"),
    click.option("-E", "--environment", metavar="NAME", help="The section of the file to use."),
    click.option(
        "-a", "--appname", metavar="NAME", help="The pool's name.  [default: the folder's]"
    ),
    click.option("-p", "--pidfile", type=FILE, help="The file with the manager's process id."),
    click.option("-l", "--lock", type=FILE, help="A file locked (shared) while the pool lives."),
    click.option("--app", metavar="MODULE[:NAME]", help="What to import.  [default: jobs]"),
    click.option("--redis", metavar="URL", help="A Redis URL, or `embedded` for a private server."),
    click.option("--run-dir", type=_FOLDER, help="The pool's private folder."),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def selection_options(command: Command) -> Command:
    for option in reversed(SELECTION_OPTIONS):
        command = option(command)
    return command


def selects_pool(command: Command) -> Command:
    """Give a subcommand the options that choose a pool, as its first argument: a Selection."""

    @functools.wraps(command)
    def with_selection(**arguments: Any) -> None:
        before_the_name, context = dict[str, Any](), click.get_current_context().parent
        while context:
            before_the_name = context.params | {k: v for k, v in before_the_name.items() if v}
            context = context.parent
        names = [field.name for field in fields(Selection)]
        chosen = {name: arguments.pop(name) or before_the_name.get(name) for name in names}
        command(Selection(**chosen), **arguments)

    return selection_options(with_selection)


def ask(
    run_dir: RunDir, command: str, timeout: float | None = 10, **arguments: Any
) -> dict[str, Any]:
    """Ask the manager, waiting up to `timeout` for one that is still starting."""
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    while (pid := manager_of(run_dir)) is not None:
        try:
            return control.ask(run_dir.control, command, timeout, **arguments)
        except (FileNotFoundError, ConnectionRefusedError, ConnectionResetError, BrokenPipeError):
            # No manager has read the request: there is none yet, or a takeover has just dropped it.
            if time.monotonic() > deadline:
                raise Refused(f"the pool (pid {pid}) is not ready yet") from None
            time.sleep(0.02)
        except TimeoutError:
            raise Refused(f"the manager (pid {pid}) does not answer") from None
    raise Refused("no pool is running", NOT_RUNNING)
