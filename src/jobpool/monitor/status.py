"""The whole state of a pool as one dict: what `status --json` prints, and all views are made of."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobpool.config import QueueList, redact
from jobpool.monitor import health, memory, waits
from jobpool.monitor.description import Description
from jobpool.monitor.rows import by_group, living
from jobpool.pool.scoreboard import JOB, WORKER, Scoreboard
from jobpool.pool.worker.running_jobs import queue_code
from jobpool.pool.worker_state import Ending, Row, State

Status = dict[str, Any]


_OF_THE_POOL = ("pid", "appname", "environment", "phase", "paused", "uptime")
_OF_A_GROUP = ("engine", "min", "max", "wanted", "ready", "scaled", "deaths")
_NO_FIGURES: dict[str, Any] = {"queues": [], "queues_left_out": 0, "delayed": None, "failed": None}


def status_of(description: Description, board: Scoreboard, meter: memory.Meter) -> Status:
    figures = description["figures"] or _NO_FIGURES
    workers, totals = _workers_and_memory(description, board, meter)
    queues = _queues(description, figures["queues"], board)
    problems = health.problems(description, board)
    return {key: description[key] for key in _OF_THE_POOL} | {
        "healthy": not problems,
        "problems": problems,
        "notes": [*figures.get("pauses", ()), *_notes(description, queues, workers)],
        "paused_in_store": figures.get("all_paused", False),
        "log_dropped": description.get("log_dropped", 0),
        "groups": _groups(description, workers, board.all_rows()),
        "workers": workers,
        "queues": queues,
        "queues_left_out": figures["queues_left_out"],
        "delayed": figures["delayed"],
        "failed": figures["failed"],
        "memory": totals,
    }


def served_by(
    groups: Mapping[str, Mapping[str, Any]], known: Sequence[str]
) -> defaultdict[tuple[str, str], list[str]]:
    """The groups that may have workers, by engine and queue."""
    served = defaultdict(list)
    for name, group in groups.items():
        for queue in QueueList.parse(name).expand(known) if group["max"] else ():
            served[group["engine"], queue].append(name)
    return served


def _workers_and_memory(
    description: Description, board: Scoreboard, meter: memory.Meter
) -> tuple[list[dict[str, Any]], dict[str, int]]:
    rows, generation = living(board), description["generation"]
    # The locks give process ids as this process sees them, which in a container a row's are not.
    pids = {row.index: [board.holder(row, byte) or 0 for byte in (WORKER, JOB)] for row in rows}
    families = defaultdict(list, {generation: [description["pid"], description["housekeeper"]]})
    for row in sorted(rows, key=lambda row: not row.running):
        families[generation and row.generation] += pids[row.index]
    usages = meter.read(pid for family in families.values() for pid in family)

    workers = []
    for row in rows:
        private = [usages[pid].private for pid in pids[row.index] if pid in usages]
        workers.append(worker_of(row, generation) | {"memory": sum(private) if private else None})
    return workers, memory.totals(families.values(), usages)


def worker_of(live: Row, generation: int | None = None) -> dict[str, Any]:
    row = Row.from_buffer_copy(live)  # so that the job and its start belong together
    state = State.BUSY if row.running else State(row.state)
    if state in (State.IDLE, State.BUSY) and not row.running:
        state = State.PAUSED if row.paused else State.IDLE
    return {
        "pid": row.pid,
        "group": row.text("group"),
        "state": state.name.lower(),
        "job": row.text("job") if row.running else None,
        "queue": row.text("queue") if row.running else None,
        "running": row.running,
        "running_for": round(time.monotonic() - row.started, 3) if row.running else None,
        "jobs": row.jobs,
        "draining": row.stop,
        "old_release": generation not in (None, row.generation),
    }


def _groups(
    description: Description, workers: Sequence[dict[str, Any]], rows: Sequence[Row]
) -> list[dict[str, Any]]:
    busy = Counter(worker["group"] for worker in workers if worker["running"])
    own = by_group(rows)
    return [
        {"name": name, "busy": busy[name]}
        | {key: group[key] for key in _OF_A_GROUP}
        | {"jobs": {e.name.lower(): sum(row.endings[e] for row in own[name]) for e in Ending}}
        | {"waited": sum(row.wait_total for row in own[name])}
        for name, group in description["groups"].items()
    ]


def _queues(
    description: Description, queues: Sequence[dict[str, Any]], board: Scoreboard
) -> list[dict[str, Any]]:
    served = served_by(description["groups"], [queue["name"] for queue in queues])
    recent = waits.recent_waits(board.all_rows(), time.monotonic() - waits.WINDOW)
    return [
        {key: queue[key] for key in ("name", "engine", "waiting", "oldest", "lower_bound")}
        | {"wait": _wait(recent.get(queue_code(queue["name"]), ()), queue["waits"])}
        | {"groups": served[queue["engine"], queue["name"]]}
        for queue in sorted(queues, key=lambda queue: queue["name"])
    ]


def _wait(measured: Sequence[float], lower_bounds: dict[str, float] | None) -> dict[str, Any]:
    if lower_bounds and not measured:
        return lower_bounds | {"lower_bound": True}
    return waits.percentiles(measured) | {"lower_bound": False}


def _notes(
    description: Description, queues: Sequence[dict[str, Any]], workers: Sequence[dict[str, Any]]
) -> Iterator[str]:
    """What deserves a look, though it may be meant."""
    if description["paused"]:
        yield "the pool is paused; `jobpool resume` lets it go on"
    elif paused := sum(worker["state"] == "paused" for worker in workers):
        yield f"{paused} worker(s) are paused by USR2; `jobpool resume` lets them go on"
    if description.get("log_stopped"):
        yield "nothing reads the pool's standard output; a job that prints will wait for that"
    if dropped := description.get("log_dropped"):
        yield f"{dropped:,} log line(s) could not be written, and were dropped"
    if error := description["loader_error"]:
        yield f"the config loader fails, so its last counts stand: {redact(health.gist(error))}"
    if unserved := [queue["name"] for queue in queues if queue["waiting"] and not queue["groups"]]:
        more = f" and {len(unserved) - 5} more" if len(unserved) > 5 else ""
        yield f"jobs wait in {', '.join(unserved[:5])}{more}, which no group of this pool serves"
