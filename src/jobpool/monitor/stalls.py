"""Noticing, in the housekeeper, that jobs are due and do not start, whatever the cause.

Each look lists what looks stuck. Only what has looked so in every look for some seconds, with
no sign of progress in between, is a stall.
"""

import time
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from jobpool.config import QueueList
from jobpool.monitor.health import gist
from jobpool.pool.control import StatsSummary
from jobpool.pool.engine import ManagerState
from jobpool.pool.log import log
from jobpool.pool.running_jobs import queue_code
from jobpool.pool.scoreboard import Scoreboard, by_group
from jobpool.pool.worker_state import (
    Activity,
    Ending,
    Row,
    State,
    has_room,
    progress_of,
    waits_for_results,
)
from jobpool.store import QueueStats, Stats

STALL = 5.0  # seconds
PROMOTED_WITHIN = 2.0  # a delayed job that has been due for less is on its way
LONGEST_CAUSE = 300
MOST_PROBLEMS = 10  # a thousand queues may stall for one cause
SETTLED = 10.0  # a problem that comes back within so many seconds is no news for the log


class Candidate(NamedTuple):
    """Jobs that look stuck in one look."""

    key: Hashable
    problem: str  # what to say if it lasts
    jobs: int  # fewer than before is progress
    progress: object = None  # and so is any change in this
    due: float = 0  # when the first of them was; so is a first job that was due much later


class Stalls:
    """Remembers the candidates from one look to the next."""

    def __init__(self) -> None:
        self._candidates: dict[Hashable, tuple[Candidate, float]] = {}  # each with its beginning

    def find(
        self,
        engines: Mapping[str, str],
        stats: Mapping[str, Stats],
        rows: Sequence[Row],
        now: float,
    ) -> dict[Hashable, str]:
        """The stalls as of this look. `engines` are by group, and `stats` by engine."""
        before, self._candidates = self._candidates, {}
        for candidate in _candidates(engines, stats, rows, now):
            last, since = before.get(candidate.key, (candidate, now))
            moved = candidate.jobs < last.jobs or candidate.progress != last.progress
            if moved or candidate.due > last.due + PROMOTED_WITHIN:
                self._candidates[candidate.key] = candidate, now
            else:
                self._candidates[candidate.key] = candidate._replace(due=last.due), since
        return {
            key: candidate.problem
            for key, (candidate, since) in self._candidates.items()
            if now - since >= STALL
        }


def _candidates(
    engines: Mapping[str, str], stats: Mapping[str, Stats], rows: Sequence[Row], now: float
) -> Iterator[Candidate]:
    for engine, each in stats.items():
        if each.overdue > PROMOTED_WITHIN:
            problem = f"delayed {engine} jobs are due but do not reach their queues; see the log"
            yield Candidate(engine, problem, each.delayed, due=now - each.overdue)

    own = by_group(rows)
    active = [row for row in rows if row.used and row.state != State.STANDBY and row.ready_at]
    for group, engine in engines.items():
        if engine not in stats or not (due := _due(group, stats[engine])):
            continue
        workers = [row for row in own[group] if row.used]
        free = [row for row in workers if _is_free(row)]
        cause = next(filter(None, map(_cause, free)), None)
        starts, blocked = _starts(own[group]), any(map(waits_for_results, workers))
        # A busy worker that keeps coming back for more is leaving a job that must run alone.
        rounds = all(row.running for row in free) and [Activity.of(row).rounds for row in free]
        for queue in due:
            if blocked and not cause and (waiters := _deadlocked(queue.name, active)):
                progress = [progress_of(row) for row in waiters]
                problem = _deadlock(group, queue, waiters)
                yield Candidate((group, queue.name, "deadlock"), problem, queue.waiting, progress)
            elif free:
                # Others' claims show that the queue moves, unless a worker here knows better.
                signs, jobs = (None, 0) if cause else ((queue.claimed, rounds), queue.waiting)
                problem = _stall(group, queue, cause)
                yield Candidate((group, queue.name), problem, jobs, (starts, signs))


def _due(group: str, stats: Stats) -> list[QueueStats]:
    """The group's queues that have jobs which no pause holds."""
    serves = QueueList.parse(group).serves
    return [
        queue
        for queue in stats.queues
        if queue.waiting
        and serves(queue.name)
        and not any(pause.holds(queue.name) for pause in stats.pauses)
    ]


def _is_free(row: Row) -> bool:
    """Whether the worker has a slot, may take a job, and has no job that keeps it from that."""
    if row.stop or row.paused or row.reaped or row.state not in (State.IDLE, State.BUSY):
        return False
    return bool(not row.running or has_room(row) or _cause(row))


def _cause(row: Row) -> str:
    """What the worker has said of its trouble."""
    return gist(row.text("cause"))[:LONGEST_CAUSE]


def _starts(rows: Sequence[Row]) -> int:
    """Jobs that the group has ever started, but for those that went back to their queues."""
    return sum(
        sum(row.endings) - row.endings[Ending.INTERRUPTED] + (row.running if row.used else 0)
        for row in rows
    )


def _deadlocked(queue: str, workers: Sequence[Row]) -> list[Row]:
    """The queue's workers, if all wait for results, and so do all who could make those."""
    own = [row for row in workers if QueueList.parse(row.text("group")).serves(queue)]
    if not all(map(waits_for_results, own)):
        return []
    awaited = {Activity.of(row).awaited_queue for row in own}
    if awaited == {queue_code(queue)}:
        return own
    # The results are of other queues, so any running job may be making one.
    busy = [row for row in workers if row.running]
    all_wait = all(map(waits_for_results, busy))
    within_reach = queue_code(queue) in {Activity.of(row).awaited_queue for row in busy}
    return own if all_wait and within_reach else []


def _stall(group: str, queue: QueueStats, cause: str | None) -> str:
    why = f": {cause}" if cause else "; `jobpool stacks` shows where they are"
    return f"jobs wait in {queue.name}, but the free workers of {group} start none{why}"


def _deadlock(group: str, queue: QueueStats, waiters: Sequence[Row]) -> str:
    return (
        f"deadlock: every worker of {group} runs a job that waits for another job's result "
        f"({waiters[0].text('job')}), so none is left for the jobs in {queue.name}; "
        "give the awaited jobs a queue and a group of their own"
    )


class Problems:
    """Puts stalls, pauses and a full store into words for `status`, `health` and the log."""

    def __init__(self, board: Scoreboard) -> None:
        self._board, self._stalls = board, Stalls()
        self._logged: dict[Hashable, tuple[str, float]] = {}  # each with when it was last seen

    def add_to(
        self, summary: StatsSummary, state: ManagerState, stats: Mapping[str, Stats]
    ) -> None:
        """`stats` are by engine."""
        now = time.monotonic()
        groups = [group for group, count in state.counts.items() if count.max]
        engines = {group: state.config.group(group).engine for group in groups}
        problems: dict[Hashable, str] = {
            (engine, "full"): f"{each.full}; new jobs are refused until it has room again"
            for engine, each in stats.items()
            if each.full
        }
        if state.serving:
            rows = self._board.all_rows() if engines else []
            stalls = self._stalls.find(engines, stats, rows, now)
            problems |= dict(list(stalls.items())[:MOST_PROBLEMS])
            self._log(problems, now)
        pauses = [pause for each in stats.values() for pause in each.pauses]
        held = [_is_paused(group, stats.get(engine)) for group, engine in engines.items()]
        summary.problems, summary.all_paused = list(problems.values()), bool(held) and all(held)
        summary.pauses = list(dict.fromkeys(pause.in_words for pause in pauses))

    def _log(self, problems: Mapping[Hashable, str], now: float) -> None:
        for key, problem in problems.items():
            if key not in self._logged:
                log.warning("%s", problem)
            self._logged[key] = problem, now
        for key, (problem, seen) in list(self._logged.items()):
            if now - seen > SETTLED:
                log.info("no longer so: %s", problem)
                del self._logged[key]


def _is_paused(group: str, stats: Stats | None) -> bool:
    """Whether pauses in the store hold all of the group's queues."""
    if not (stats and stats.pauses):
        return False
    queues = QueueList.parse(group).expand(queue.name for queue in stats.queues)
    return all(any(pause.holds(queue) for pause in stats.pauses) for queue in queues)
