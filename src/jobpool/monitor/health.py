"""Asking the manager how the pool is, and judging that. A probe runs this, so it stays light."""

import contextlib
import time
from collections.abc import Iterator, Sequence

import msgspec

from jobpool.config import redact
from jobpool.pool import control
from jobpool.pool.control import Description, Refused
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.worker_state import Row

TIMEOUT = 5.0
TAKEOVER = 0.3  # for less than this, a swap leaves the control socket without a manager
STALE_STATS = 10.0
SLOW_BOOT = 10.0
STEADY_AFTER = 1.0


def describe(run_dir: RunDir, pid: int, *, fresh: bool) -> Description:
    """`pid` is the manager's. It has no control socket until its workers are ready."""
    deadline = time.monotonic() + TAKEOVER
    while True:
        try:
            with contextlib.suppress(FileNotFoundError, ConnectionError):
                answer = control.ask(run_dir.control, "describe", TIMEOUT, fresh=fresh)
                description = msgspec.convert(answer, Description)
                if description.phase != "draining":
                    return description
                deadline = time.monotonic() + TAKEOVER
        except (TimeoutError, BlockingIOError):
            raise Refused(f"the manager (pid {pid}) does not answer") from None
        if time.monotonic() > deadline:
            return Description(pid)
        time.sleep(0.02)


def problems(description: Description, board: Scoreboard) -> list[str]:
    found = [
        *_of_the_pool(description, board),
        *_of_the_groups(description, board.rows()),
        *_of_the_stores(description),
    ]
    return list(dict.fromkeys(map(redact, found)))


def _of_the_pool(description: Description, board: Scoreboard) -> Iterator[str]:
    if description.phase != "running":
        yield f"the pool is not ready: it is {description.phase}"
    elif description.dormant:
        yield "the pool has had no workers since WINCH; `jobpool reload` brings them back"
    yield from description.sidecar_problems
    if description.phase == "starting":
        for row in board.all_rows():  # a dead worker's cause stays until its row is used again
            if row.trouble:
                yield f"the workers of {row.text('group')} do not start: {gist(row.text('cause'))}"


def _of_the_groups(description: Description, rows: Sequence[Row]) -> Iterator[str]:
    now, slow = time.monotonic(), SLOW_BOOT + 2 * description.import_time
    for name, group in description.groups.items():
        failures, ready, wanted = group.failures, group.ready, group.wanted
        if ready >= wanted and failures <= 1:
            continue
        own = [row for row in rows if row.text("group") == name and not row.stop]
        steady = sum(1 for row in own if row.jobs or 0 < row.ready_at < now - STEADY_AFTER)
        if failures and steady < wanted:
            yield (
                f"{name} cannot keep its workers ({ready} of {wanted} ready, "
                f"{failures} failed starts in a row): {gist(group.cause or '')}"
            )
        elif not ready and any(row.born < now - slow for row in own):
            yield f"no worker of {name} is ready after {slow:.0f} s; see `jobpool stacks`"


def _of_the_stores(description: Description) -> Iterator[str]:
    if description.stats_age > STALE_STATS:
        yield f"the housekeeper has not reported for {description.stats_age:.0f} s"
    elif description.stats:
        for engine, error in description.stats.errors.items():
            yield f"the {engine} queues are out of reach: {error}"
        yield from description.stats.problems


def gist(cause: str) -> str:
    """Of a traceback, the exception. The log has the rest."""
    lines = cause.strip().splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith("  ")]
    return " ".join(lines[frames[-1] + 1 :] if frames else lines) or cause.strip()
