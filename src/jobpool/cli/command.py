"""`jobpool [OPTIONS]` runs a pool; with a name after it, that command."""

import contextlib
import io
import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NoReturn

import click
from click.shell_completion import get_completion_class

from jobpool import __version__
from jobpool.cli.common import FILE, selection_options
from jobpool.config import ConfigError, redact
from jobpool.config.errors import closest, quoted
from jobpool.daemon.options import Selection
from jobpool.pool.control import Refused
from jobpool.pool.exit_handlers import end_manager

# Each is imported only when it is called, so that a probe does not pay for all the others.
COMMANDS = {
    "check": "check:check",
    "status": "status:status",
    "top": "status:top",
    "health": "status:health",
    "stacks": "status:stacks",
    "scale": "control:scale",
    "pause": "control:pause",
    "resume": "control:resume",
    "reload": "control:reload",
    "swap": "control:swap",
    "stop": "control:stop",
    "enqueue": "enqueue:enqueue",
    "pools": "fleet:pools",
    "queues": "fleet:queues",
    "jobs": "jobs:jobs",
    "failed": "failed:failed",
    "schedules": "fleet:schedules",
    "limits": "fleet:limits",
    "batches": "fleet:batches",
    "web": "web:web",
    "hand-back": "hand_back:hand_back",
    "completion": "command:completion",
}


class Root(click.Group):
    """The `jobpool` command, which imports a subcommand only when it is called."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            pkgutil.resolve_name(f"jobpool.cli.{COMMANDS[cmd_name]}")
            if cmd_name in COMMANDS
            else None
        )

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if not (args[0] in COMMANDS or args[0].startswith("-") or ctx.resilient_parsing):
            meant = closest(args[0], COMMANDS)
            hint = f"Did you mean {meant!r}?" if meant else "A pool is run with no command."
            ctx.fail(f"No such command {quoted(args[0])}. {hint}")
        return super().resolve_command(ctx, args)

    def main(self, args: Sequence[str] | None = None, **extra: Any) -> NoReturn:  # type: ignore[override]
        """Every command ends here, so no error shows a password and no app's thread delays it."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        complaint = io.StringIO()
        try:
            status = super().main(args, standalone_mode=False, **extra) or 0
        except click.ClickException as error:
            error.show(complaint)
            status = error.exit_code
        except click.Abort:
            print("Aborted!", file=complaint)
            status = 1
        except (Refused, ConfigError, OSError) as error:
            print(f"jobpool: {error}", file=complaint)
            status = 2 if isinstance(error, ConfigError) else getattr(error, "status", 1)
        with contextlib.suppress(OSError):  # a closed terminal must not change the status
            click.echo(redact(complaint.getvalue()), err=True, nl=False)
        end_manager(status)


def _drop_pidfile(context: click.Context, _option: click.Parameter, given: bool) -> bool:
    """Options are read in the order given, so a later --pidfile wins, as in resque-pool."""
    if given:
        context.params.pop("pidfile", None)
    return given


@click.group(
    cls=Root,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 failed, 2 wrong usage or config, 3 no pool is running.",
)
@selection_options
@click.option("-d", "--daemon", is_flag=True, help="Detach; return once the pool is ready.")
@click.option("-o", "--stdout", type=FILE, help="Append the log and standard output here.")
@click.option("-e", "--stderr", type=FILE, help="Append standard error here.")
@click.option("--nosync", is_flag=True, help="Do not flush jobs' output at each line.")
@click.option(
    "--no-pidfile", is_flag=True, callback=_drop_pidfile, help="Write no pidfile, even as a daemon."
)
@click.option("-k", "--kill-others", is_flag=True, help="Once ready, replace the running pool.")
@click.option("-H", "--hot-swap", is_flag=True, help="As -k, with --lock tmp/jobpool.lock.")
@click.option("--single-process-group", is_flag=True, help="Keep workers in the manager's group.")
@click.option("--term-graceful-wait", "term", flag_value="graceful-wait", help="TERM acts as QUIT.")
@click.option("--term-graceful", "term", flag_value="graceful", help="TERM acts as INT.")
@click.option(
    "--term-immediate", "term", flag_value="immediate", help="TERM puts jobs back at once."
)
@click.option(
    "-s", "--spawn-delay", type=click.IntRange(0), metavar="MS", help="Wait between forks."
)
@click.option("--burst", is_flag=True, help="Exit once the queues are empty.")
@click.option("--dev", is_flag=True, help="Swap on each save, log each job, allow breakpoint().")
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), help="One line an event.  [default: text]"
)
@click.version_option(__version__, "-v", "--version", message="jobpool %(version)s")
def main(**options: Any) -> None:
    """Run a pool of workers for the queues in pool.yml, or steer one that runs.

    \b
    pool.yml needs one line, such as `default: 4`, and jobs.py one @app.job. Then:
      jobpool check                  what would run
      jobpool --redis embedded       run it, on a private Redis
      jobpool status                 what it is doing
      jobpool swap                   deploy new code without a pause
    """
    context = click.get_current_context()
    given = {name: value for name, value in options.items() if value}
    if command := context.invoked_subcommand:
        for name in sorted(given.keys() - {field.name for field in fields(Selection)}):
            flag = f"term-{given[name]}" if name == "term" else name.replace("_", "-")
            context.fail(f"--{flag} is for running a pool, not for `jobpool {command}`.")
        return

    from jobpool.cli.run import run_pool

    if message := run_pool(None, given):
        click.echo(f"jobpool: {message}")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes commands in a shell.

    \b
    In ~/.bashrc:  eval "$(jobpool completion bash)"
    In ~/.zshrc:   eval "$(jobpool completion zsh)"
    For fish:      jobpool completion fish > ~/.config/fish/completions/jobpool.fish
    """
    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "jobpool", "_JOBPOOL_COMPLETE").source())
