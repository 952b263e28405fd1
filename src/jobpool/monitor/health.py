"""What is wrong with a pool, if anything. A probe runs this, so it stays light."""

import time
from collections.abc import Iterator, Sequence

from jobpool.config import redact
from jobpool.monitor.description import Description
from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.worker_state import Row

STALE_STATS = 10.0
SLOW_BOOT = 10.0
STEADY_AFTER = 1.0


def problems(description: Description, board: Scoreboard) -> list[str]:
    found = [
        *_of_the_pool(description, board),
        *_of_the_groups(description, board.rows()),
        *_of_the_stores(description),
    ]
    return list(dict.fromkeys(map(redact, found)))


def _of_the_pool(description: Description, board: Scoreboard) -> Iterator[str]:
    if description["phase"] != "running":
        yield f"the pool is not ready: it is {description['phase']}"
    elif description["dormant"]:
        yield "the pool has had no workers since WINCH; `jobpool reload` brings them back"
    if description["phase"] == "starting":
        for row in board.all_rows():  # a dead worker's last words stay until its row is used again
            if row.trouble:
                yield f"the workers of {row.text('group')} do not start: {gist(row.text('cause'))}"


def _of_the_groups(description: Description, rows: Sequence[Row]) -> Iterator[str]:
    now = time.monotonic()
    for name, group in description["groups"].items():
        failures, ready, wanted = group["failures"], group["ready"], group["wanted"]
        if ready >= wanted and failures <= 1:
            continue
        own = [row for row in rows if row.text("group") == name and not row.stop]
        steady = sum(1 for row in own if row.jobs or 0 < row.ready_at < now - STEADY_AFTER)
        if failures and steady < wanted:
            yield (
                f"{name} cannot keep its workers ({ready} of {wanted} ready, "
                f"{failures} failed starts in a row): {gist(group['cause'])}"
            )
        elif not ready and any(row.born < now - SLOW_BOOT for row in own):
            yield f"no worker of {name} is ready after {SLOW_BOOT:g} s; see `jobpool stacks`"


def _of_the_stores(description: Description) -> Iterator[str]:
    if description["figures_age"] > STALE_STATS:
        yield f"the housekeeper has not reported for {description['figures_age']:.0f} s"
    elif description["figures"]:
        for engine, error in description["figures"]["errors"].items():
            yield f"the {engine} queues are out of reach: {error}"
        yield from description["figures"].get("problems", ())  # an older manager sends none


def gist(cause: str) -> str:
    """Of a traceback, the exception. The log has the rest."""
    lines = cause.strip().splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith("  ")]
    return " ".join(lines[frames[-1] + 1 :] if frames else lines) or cause.strip()
