"""`jobpool [OPTIONS]` runs a pool; with a name after it, that command."""

import io
import pkgutil
import sys
from typing import Any

import click

from jobpool import __version__
from jobpool.cli.common import selection_options
from jobpool.config import ConfigError, redact
from jobpool.pool.control import Refused

# Each is imported only when it is called, so that a probe does not pay for all the others.
COMMANDS = {
    "check": "check:check",
    "status": "watch:status",
    "top": "watch:top",
    "health": "watch:health",
    "stacks": "watch:stacks",
    "scale": "steer:scale",
    "pause": "steer:pause",
    "resume": "steer:resume",
    "reload": "deploy:reload",
    "swap": "deploy:swap",
    "stop": "deploy:stop",
    "enqueue": "enqueue:enqueue",
    "failed": "failed:failed",
    "completion": "completion:completion",
}


class Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return (
            pkgutil.resolve_name(f"jobpool.cli.{COMMANDS[cmd_name]}")
            if cmd_name in COMMANDS
            else None
        )

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (Refused, ConfigError, OSError) as error:
            click.echo(f"jobpool: {redact(str(error))}", err=True)
            status = error.status if isinstance(error, Refused) else 1
            if ctx.invoked_subcommand is None:
                _end(status)
            ctx.exit(2 if isinstance(error, ConfigError) else status)


_LOG = click.Path(dir_okay=False, readable=False)


@click.group(
    cls=Root,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done, 1 failed, 2 wrong usage or config, 3 no pool is running.",
)
@selection_options
@click.option("-d", "--daemon", is_flag=True, help="Detach; return once the pool is ready.")
@click.option("-o", "--stdout", type=_LOG, help="Append the log and standard output here.")
@click.option("-e", "--stderr", type=_LOG, help="Append standard error here.")
@click.option("--nosync", is_flag=True, help="Do not flush jobs' output at each line.")
@click.option("--no-pidfile", is_flag=True, help="Write no pidfile, even as a daemon.")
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
    if click.get_current_context().invoked_subcommand is None:
        from jobpool.cli.start import start

        if message := start(None, {name: value for name, value in options.items() if value}):
            click.echo(f"jobpool: {message}")
        _end(0)


def _end(status: int) -> None:
    from jobpool.pool.processes import end_manager

    end_manager(status)
