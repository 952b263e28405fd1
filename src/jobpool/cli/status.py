"""`status`, `top`, `health` and `stacks`. Each imports only what it needs, for `health`'s sake."""

import json
import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

import click
import msgspec

from jobpool.cli.common import json_option, selects_pool
from jobpool.daemon.options import Selection
from jobpool.daemon.registry import NOT_RUNNING, find_pool, manager_of
from jobpool.monitor.health import describe, problems
from jobpool.pool.control import Description, Refused
from jobpool.pool.processes import printable
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard, living

if TYPE_CHECKING:
    from jobpool.monitor.status import Status

# Every worker's stack ends with the frames in which the manager forked it.
_MANAGERS_FRAMES = re.compile(r'  File ".*/jobpool/pool/worker/main.py", .* in main\n(  .*\n)*')


@click.command()
@selects_pool
@json_option
def status(selection: Selection, as_json: bool) -> None:
    """Show the groups, workers and queues, and what is wrong.

    It exits with 0 whenever the pool answers; `jobpool health` is the one that judges.
    """
    from jobpool.monitor.tables import as_text

    current = _observer(find_pool(selection), memory_budget=1.0)()
    click.echo(json.dumps(msgspec.to_builtins(current)) if as_json else "\n".join(as_text(current)))


@click.command()
@selects_pool
@click.option(
    "-n",
    "--interval",
    type=click.FloatRange(0.2, 3600),
    default=1.0,
    metavar="SECONDS",
    help="Time between updates.  [default: 1]",
)
def top(selection: Selection, interval: float) -> None:
    """Show the status live, with graphs; q quits.

    The jobs that have run longest and the queues that have waited longest come first.
    """
    from jobpool.monitor.top import watch

    run_dir = find_pool(selection)
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise Refused("top needs a terminal; use `jobpool status`", status=2)
    watch(_observer(run_dir, memory_budget=0.15), interval)


@click.command()
@selects_pool
@click.option("--live", is_flag=True, help="Only ask whether the manager is alive and answers.")
def health(selection: Selection, live: bool) -> None:
    """Exit with 0 if the pool is well, else with 1 and the reason.

    It fails when the pool is not ready, a group cannot keep its workers, or Redis is out of reach.
    A restart mends none of these, so give a liveness probe --live.
    """
    run_dir = find_pool(selection)
    description = _describe(run_dir, fresh=not live)
    found = [] if live else problems(description, Scoreboard(run_dir))
    click.echo("\n".join(map(printable, found)) or "ok")
    sys.exit(1 if found else 0)


@click.command()
@selects_pool
@click.argument("pids", metavar="[PID]...", type=int, nargs=-1)
def stacks(selection: Selection, pids: tuple[int, ...]) -> None:
    """Print each worker's Python stack, even if it is stuck.

    With PIDs, only those workers'. Their jobs go on.
    """
    from jobpool.monitor.status import worker_of
    from jobpool.monitor.tables import caption

    board = Scoreboard(find_pool(selection))
    rows = [row for row in living(board) if row.pid in pids or not pids]
    if strangers := set(pids) - {row.pid for row in rows}:
        raise Refused(f"the pool has no worker {min(strangers)}; see `jobpool status`", status=2)
    captions = [caption(worker_of(row)) for row in rows]
    for heading, dump in zip(captions, board.stacks(rows, 1 + len(rows) / 100), strict=True):
        lines = _MANAGERS_FRAMES.sub("", dump).splitlines()
        lines = lines or ["  no answer: it is stopped, or its job has taken SIGWINCH"]
        click.echo("\n".join([heading, *map(printable, lines), ""]))


def _describe(run_dir: RunDir, *, fresh: bool) -> Description:
    if (pid := manager_of(run_dir)) is not None:
        description = describe(run_dir, pid, fresh=fresh)
        if description.phase != "starting" or manager_of(run_dir) is not None:
            return description
    raise Refused("no pool is running", NOT_RUNNING)


def _observer(run_dir: RunDir, memory_budget: float) -> Callable[[], "Status"]:
    from jobpool.monitor.memory import Meter
    from jobpool.monitor.status import status_of

    board, meter = Scoreboard(run_dir), Meter(memory_budget)
    return lambda: status_of(_describe(run_dir, fresh=True), board, meter)
