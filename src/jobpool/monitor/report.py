"""What a generation publishes of itself: a short status, of its own workers only."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence

from jobpool.config import QueueList, redact
from jobpool.monitor import health
from jobpool.monitor.memory import Meter, Usage, totals
from jobpool.monitor.status import state_of
from jobpool.pool.control import Description, GroupDescription, Refused, StatsSummary
from jobpool.pool.engine import Context
from jobpool.pool.generation import Generation
from jobpool.pool.scoreboard import by_group
from jobpool.pool.shown_jobs import jobs_of
from jobpool.pool.worker_state import Row, State, has_room
from jobpool.queue.pools import GroupInfo, JobInfo, PoolInfo, StoreInfo, WorkerInfo
from jobpool.store import Stats

MOST_WORKERS = 500
MOST_JOBS = 1000  # shared evenly by the workers
MEMORY_BUDGET, MEMORY_AGE = 0.05, 30.0


class Reporter:
    """Makes reports, and tells cheaply whether a new one would differ."""

    last: PoolInfo

    def __init__(
        self, generation: Generation, context: Context, release: str, version: str
    ) -> None:
        self._generation, self._board, self._context = generation, generation.board, context
        self._release, self._version = release, version
        self.id = f"{generation.board.generation:016x}"
        self._meter, self._started = Meter(MEMORY_BUDGET), time.time()
        self._stats: Mapping[str, Stats] = {}
        self._troubles: object = None
        self._basis: object = None  # of `_workers`
        self._workers: tuple[WorkerInfo, ...] = ()
        self.stores: dict[str, list[str]] = {}  # by engine; kept while one is out of reach

    def note(self, stats: Mapping[str, Stats], summary: StatsSummary) -> None:
        self._stats, self._troubles = stats, (summary.errors, summary.problems, summary.pauses)
        self.stores = self.stores | {engine: each.urls for engine, each in stats.items()}

    def signs(self) -> object:
        """A value that changes with anything but the clock that a report would show."""
        state = self._context.state
        workers = _signs_of(self._rows())
        queues = (queue for each in self._stats.values() for queue in each.queues)
        waiting = [(q.name, bool(q.waiting)) for q in queues if q.waiting or q.limited]
        return state.current, state.leaving, state.wanted, self._troubles, workers, waiting

    def report(self) -> PoolInfo:
        generation, rows = self._generation, self._rows()
        pool, problems = self._describe()
        usages = self._measure(rows)
        if pool.uptime is not None:
            self._started = time.time() - pool.uptime
        # An idle pool's workers are described once. A job may change its name while it runs.
        if (basis := (_signs_of(rows), usages)) != self._basis or any(r.running for r in rows):
            self._basis, self._workers = basis, self._describe_workers(rows, usages)
        self.last = PoolInfo(
            id=self.id,
            pool=self._context.pool_id,
            appname=_text(generation.appname),
            environment=pool.environment and _text(pool.environment),
            host=_text(os.uname().nodename),
            pid=generation.manager,
            release=_text(self._release),
            version=self._version,
            started=self._started,
            phase=pool.phase,
            healthy=not problems,
            problems=tuple(map(_text, problems)),
            paused=pool.paused,
            memory=totals([usages], usages).used or None,
            stores=tuple(
                StoreInfo(engine, _text(redact(url)))
                for engine, urls in self.stores.items()
                for url in urls
            ),
            groups=tuple(self._groups(pool, rows)),
            workers=self._workers,
            workers_left_out=len(rows) - len(self._workers),
        )
        return self.last

    def _rows(self) -> list[Row]:
        own = self._board.generation
        return [r for r in self._board.rows() if r.generation == own and r.pid and not r.reaped]

    def _describe(self) -> tuple[Description, list[str]]:
        """Once a later manager has the control socket, that one speaks for groups and health."""
        manager, state = self._generation.manager, self._context.state
        environment = state.config.environment
        if state.current:
            try:
                pool = health.describe(self._board.run_dir, manager, fresh=False)
            except Refused as error:
                return Description(manager, "running", environment=environment), [str(error)]
            if pool.generation == self._board.generation:
                return pool, health.problems(pool, self._board)
        return Description(manager, "draining", environment=environment), []

    def _measure(self, rows: Sequence[Row]) -> dict[int, Usage]:
        now = time.monotonic()
        changed = {row.pid: now if row.running else row.ended or row.ready_at for row in rows}
        latest = max(changed.values(), default=0.0)
        others = dict.fromkeys((self._generation.manager, os.getpid()), latest)
        return self._meter.read_if_changed(others | changed, MEMORY_AGE)

    def _groups(self, pool: Description, rows: Sequence[Row]) -> Iterator[GroupInfo]:
        own = by_group(rows)
        for name, group in pool.groups.items():
            stats = self._stats.get(group.engine, Stats())
            yield GroupInfo(
                name,
                group.engine,
                tuple(QueueList.parse(name).patterns),
                group.wanted,
                group.ready,
                busy=sum(1 for row in own[name] if row.running),
                why_jobs_wait=why_jobs_wait(name, group, stats, own[name], paused=pool.paused),
            )

    def _describe_workers(
        self, rows: Sequence[Row], usages: Mapping[int, Usage]
    ) -> tuple[WorkerInfo, ...]:
        shown = sorted(rows, key=lambda row: not row.running)[:MOST_WORKERS]
        shown.sort(key=lambda row: (row.group, row.pid))
        most_jobs = MOST_JOBS // max(sum(1 for row in shown if row.running), 1)
        return tuple(self._worker(row, usages.get(row.pid), most_jobs) for row in shown)

    def _worker(self, row: Row, usage: Usage | None, most_jobs: int) -> WorkerInfo:
        epoch = time.time() - time.monotonic()
        jobs = jobs_of(row, self._board.run_dir)
        return WorkerInfo(
            row.pid,
            row.text("group"),
            state_of(row).name.lower(),
            draining=row.stop,
            memory=usage and usage.private,
            running=max(row.running, len(jobs)),
            jobs=tuple(JobInfo(j.name, j.queue, j.id, epoch + j.started) for j in jobs[:most_jobs]),
        )


def why_jobs_wait(
    name: str, group: GroupDescription, stats: Stats, rows: Sequence[Row], *, paused: bool
) -> str | None:
    """None if none of the group's jobs waits, or a worker is free for them."""
    serves = QueueList.parse(name).serves
    if not (waiting := [q.name for q in stats.queues if q.waiting and serves(q.name)]):
        is_limited = any(queue.limited and serves(queue.name) for queue in stats.queues)
        return "a limit holds them back" if is_limited else None
    if paused:
        return "the pool is paused"
    pauses = [next((p for p in stats.pauses if p.holds(queue)), None) for queue in waiting]
    if pauses[0] and all(pauses):
        return f"paused by {pauses[0].cause}"
    if not (ready := [row for row in rows if row.ready_at and not row.stop]):
        return "no worker is ready" if group.wanted else "the group has no workers"
    if all(row.paused for row in ready):
        return "the workers are paused"
    free = [row for row in ready if state_of(row) is State.IDLE or has_room(row)]
    if not free:
        return "all workers are busy"
    return next((_text(redact(health.gist(c))) for r in free if (c := r.text("cause"))), None)


def _signs_of(rows: Sequence[Row]) -> object:
    return [(row.pid, row.state, row.jobs, row.running, row.stop, row.paused) for row in rows]


def _text(text: str) -> str:
    """Short, and fit for JSON even if it has come from a file name."""
    return text[:1000].encode(errors="backslashreplace").decode()
