"""The whole state of a pool: what `status --json` prints, and all views are made of."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from jobpool.config import QueueList, redact
from jobpool.monitor import advice, health
from jobpool.monitor.memory import MemoryTotals, Meter, totals
from jobpool.pool import quarantine
from jobpool.pool.control import Description, QueueSummary, StatsSummary, Waits
from jobpool.pool.job_ids import read_id
from jobpool.pool.notes import Notes
from jobpool.pool.running_jobs import queue_code
from jobpool.pool.scoreboard import JOB, WORKER, Scoreboard, by_group, living
from jobpool.pool.worker_state import RECENT_WAITS, Ending, Row, State

WINDOW = 300.0  # seconds for which a job's wait counts as recent


class GroupStatus(Struct):
    """A group's counts, and its jobs since the pool started."""

    name: str
    busy: int
    engine: str
    min: int
    max: int
    wanted: int
    ready: int
    scaled: bool
    deaths: int
    jobs: dict[str, int]  # by ending
    waited: float


class WorkerStatus(Struct):
    """A worker, and the oldest of its running jobs."""

    pid: int
    group: str
    state: str
    job: str | None
    queue: str | None
    running: int
    running_for: float | None
    jobs: int
    draining: bool
    old_release: bool
    memory: int | None = None
    job_id: str | None = None


class QueueStatus(Struct):
    """A queue, and the groups that serve it."""

    name: str
    engine: str
    waiting: int
    oldest: float | None
    lower_bound: bool
    wait: Waits
    groups: list[str]
    limited: int = 0
    limits: tuple[str, ...] = ()


class Status(Struct):
    """One pool at one moment. docs/monitoring.md describes the fields."""

    pid: int
    appname: str | None
    environment: str | None
    phase: str
    paused: bool
    uptime: float | None
    healthy: bool
    problems: list[str]
    notes: list[str]
    paused_in_store: bool
    log_dropped: int
    groups: list[GroupStatus]
    workers: list[WorkerStatus]
    queues: list[QueueStatus]
    queues_left_out: int
    delayed: int | None
    failed: int | None
    memory: MemoryTotals


def status_of(pool: Description, board: Scoreboard, meter: Meter) -> Status:
    stats, problems = pool.stats or StatsSummary(), health.problems(pool, board)
    workers, memory = _workers_and_memory(pool, board, meter)
    queues = _queues(pool, stats.queues, board)
    return Status(
        *(pool.pid, pool.appname, pool.environment, pool.phase, pool.paused, pool.uptime),
        healthy=not problems,
        problems=problems,
        notes=[
            *stats.pauses,
            *_notes(pool, queues, workers),
            *_advice(pool, board),
            *_quarantine(board),
        ],
        paused_in_store=stats.all_paused,
        log_dropped=pool.log_dropped,
        groups=list(_groups(pool, workers, board.all_rows())),
        workers=workers,
        queues=queues,
        queues_left_out=stats.queues_left_out,
        delayed=stats.delayed,
        failed=stats.failed,
        memory=memory,
    )


def served_by(
    engines: Mapping[str, str], known: Sequence[str]
) -> defaultdict[tuple[str, str], list[str]]:
    """The groups by engine and queue, given the engine of each group."""
    served = defaultdict(list)
    for group, engine in engines.items():
        for queue in QueueList.parse(group).expand(known):
            served[engine, queue].append(group)
    return served


def state_of(row: Row) -> State:
    if row.running:
        return State.BUSY
    if row.state in (State.IDLE, State.BUSY, State.PAUSED):
        return State.PAUSED if row.paused else State.IDLE
    return State(row.state)


def worker_of(live: Row, generation: int | None = None) -> WorkerStatus:
    row = Row.from_buffer_copy(live)  # so that the job and its start belong together
    return WorkerStatus(
        pid=row.pid,
        group=row.text("group"),
        state=state_of(row).name.lower(),
        job=row.text("job") if row.running else None,
        queue=row.text("queue") if row.running else None,
        running=row.running,
        running_for=round(time.monotonic() - row.started, 3) if row.running else None,
        jobs=row.jobs,
        draining=row.stop,
        old_release=generation not in (None, row.generation),
    )


def percentiles(waits: Sequence[float], *, lower_bound: bool = False) -> Waits:
    """By nearest rank, so each is a wait that some job had."""
    if not (ordered := sorted(waits)):
        return Waits()
    p50, p90, p99 = (ordered[math.ceil(share * len(ordered)) - 1] for share in (0.5, 0.9, 0.99))
    return Waits(p50, p90, p99, lower_bound)


def _workers_and_memory(
    pool: Description, board: Scoreboard, meter: Meter
) -> tuple[list[WorkerStatus], MemoryTotals]:
    rows, generation = living(board), pool.generation
    # The locks give process ids as this process sees them, which in a container a row's are not.
    pids = {row.index: [board.holder(row, byte) or 0 for byte in (WORKER, JOB)] for row in rows}
    families = defaultdict(list, {generation: [pool.pid, pool.housekeeper or 0]})
    for row in sorted(rows, key=lambda row: not row.running):
        families[generation and row.generation] += pids[row.index]
    usages = meter.read(pid for family in families.values() for pid in family)

    workers = [worker_of(row, generation) for row in rows]
    for row, worker in zip(rows, workers, strict=True):
        if worker.running:
            worker.job_id = read_id(board.run_dir.job_id(row.index), row)
        if private := [usages[pid].private for pid in pids[row.index] if pid in usages]:
            worker.memory = sum(private)
    return workers, totals(families.values(), usages)


def _groups(
    pool: Description, workers: Sequence[WorkerStatus], rows: Sequence[Row]
) -> Iterator[GroupStatus]:
    busy, own = Counter(worker.group for worker in workers if worker.running), by_group(rows)
    for name, group in pool.groups.items():
        yield GroupStatus(
            *(name, busy[name], group.engine, group.min, group.max, group.wanted, group.ready),
            scaled=group.scaled,
            deaths=group.deaths,
            jobs={e.name.lower(): sum(row.endings[e] for row in own[name]) for e in Ending},
            waited=sum(row.wait_total for row in own[name]),
        )


def _queues(pool: Description, queues: list[QueueSummary], board: Scoreboard) -> list[QueueStatus]:
    engines = {name: group.engine for name, group in pool.groups.items() if group.max}
    served = served_by(engines, [queue.name for queue in queues])
    recent, found = _recent_waits(board.all_rows(), time.monotonic() - WINDOW), []
    for queue in sorted(queues, key=lambda queue: queue.name):
        measured = recent.get(queue_code(queue.name), ())
        wait = queue.waits if queue.waits and not measured else percentiles(measured)
        state = queue.name, queue.engine, queue.waiting, queue.oldest, queue.lower_bound
        groups = served[queue.engine, queue.name]
        found.append(QueueStatus(*state, wait, groups, queue.limited, queue.limits))
    return found


def _recent_waits(rows: Iterable[Row], since: float) -> dict[int, list[float]]:
    """By queue code."""
    waits = defaultdict(list)
    for row in rows:
        ring = row.recent_waits[: 3 * min(row.waits_seen, RECENT_WAITS)]
        for code, wait, when in zip(ring[::3], ring[1::3], ring[2::3], strict=True):
            if when >= since:
                waits[int(code)].append(wait)
    return waits


def _quarantine(board: Scoreboard) -> Iterator[str]:
    if quarantine.is_in_use(board.run_dir):
        yield (
            "a job whose worker has died twice is running; other such jobs are postponed until it "
            f"ends, for {2 * quarantine.PERIOD} s at most"
        )


def _advice(pool: Description, board: Scoreboard) -> Iterator[str]:
    if pool.generation:
        notes = Notes(board, pool.generation)
        yield from advice.on_memory(notes, WINDOW)
        yield from advice.on_late_imports(notes)


def _notes(
    pool: Description, queues: Sequence[QueueStatus], workers: Sequence[WorkerStatus]
) -> Iterator[str]:
    """What deserves a look, though it may be meant."""
    if pool.paused:
        yield "the pool is paused; `jobpool resume` lets it go on"
    elif paused := sum(worker.state == "paused" for worker in workers):
        yield f"{paused} worker(s) are paused by USR2; `jobpool resume` lets them go on"
    if pool.log_stopped:
        yield "nothing reads the pool's standard output; a job that prints will wait for that"
    if dropped := pool.log_dropped:
        yield f"{dropped:,} log line(s) could not be written, and were dropped"
    if error := pool.loader_error:
        yield f"the config loader fails, so its last counts stand: {redact(health.gist(error))}"
    for queue in sorted((q for q in queues if q.limited), key=lambda q: -q.limited)[:5]:
        limits = f"the limit{'s' * (len(queue.limits) > 1)} {', '.join(queue.limits)}"
        yield f"{queue.limited:,} job(s) in {queue.name} wait for {limits}; see `jobpool limits`"
    if unserved := [queue.name for queue in queues if queue.waiting and not queue.groups]:
        more = f" and {len(unserved) - 5} more" if len(unserved) > 5 else ""
        yield f"jobs wait in {', '.join(unserved[:5])}{more}, which no group of this pool serves"
