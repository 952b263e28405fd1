"""Ending, from outside, what would not end by itself or when it was asked to."""

import contextlib
import os
import signal
import time

import psutil

from jobpool.pool.engine import Context
from jobpool.pool.log import log
from jobpool.pool.processes import group_members, kill_all, kill_group, subprocesses_of
from jobpool.pool.scoreboard import JOB, WORKER, Scoreboard
from jobpool.pool.worker_state import (
    GRACE,
    Cancellation,
    Row,
    State,
    StopReason,
    progress_of,
    waits_for_results,
)


def enforce(board: Scoreboard, row: Row) -> None:
    """Remind a worker of what is due, and kill it once that is GRACE overdue."""
    now = time.monotonic()
    started, deadline = (row.started, row.deadline) if row.running else (now, 0.0)
    stop_reason = row.due_stop_reason(now - GRACE, started, deadline)
    if Cancellation.of(row).overdue_for == started:
        stop_reason = stop_reason or StopReason.CANCELLATION
    if stop_reason:
        if not row.stop_reason:
            _kill(board, row, stop_reason, started)
    elif row.due_stop_reason(now, started, deadline) or (row.stop and row.state != State.BUSY):
        board.wake(row)  # again and again, for a signal can fall just before a wait begins
    elif row.running and not board.alive(row):
        board.wake(row)  # its job has dropped its locks, and it takes them again


def _kill(board: Scoreboard, row: Row, stop_reason: StopReason, started: float) -> None:
    if stop_reason not in (StopReason.SHUTDOWN, StopReason.CANCELLATION):
        with contextlib.suppress(OSError):  # no trouble with the disk may spare the job
            board.stacks([row], timeout=0.3)  # left in its file, for the failure record
        if not row.running or row.started != started:
            return  # it ended meanwhile
    row.stop_reason_for, row.stop_reason = started, stop_reason
    doing = f"in {row.text('job')}" if row.running else "between jobs"
    late = "" if stop_reason is StopReason.CANCELLATION else f"{GRACE:g} s "  # that may allow none
    log.warning(
        "killing worker %d of %s %s: still there %safter its %s",
        *(row.pid, row.text("group"), doing, late, stop_reason.name.lower()),
    )
    # While it is still their parent. The lock vouches for its id.
    subprocesses = (
        subprocesses_of(row, started) if row.running and board.holder(row, WORKER) else []
    )
    board.signal(row, signal.SIGKILL, WORKER)
    kill_all(subprocesses)


def kill_leftovers(board: Scoreboard, row: Row) -> bool:
    """Kill what a dead worker's jobs left running. True once nothing of it is left."""
    if (pid := board.holder(row, JOB)) is not None:
        if pid:
            kill_group(pid)  # it may lead a group of its own, as RQ's work horse does
            board.signal(row, signal.SIGKILL, JOB)
        return False
    row.found_dead_at = row.found_dead_at or time.monotonic()
    if row.ready_at and row.leads_group and _has_leftovers(row):
        kill_group(row.pid)
        return bool(time.monotonic() > row.found_dead_at + GRACE)  # stuck in the kernel, then
    return True


def _has_leftovers(row: Row) -> bool:
    """The row may be from before a reboot, and its process group somebody else's by now."""
    try:
        os.killpg(row.pid, 0)
    except OSError:
        return False
    group = list(group_members(row.pid))
    for process in group:
        with contextlib.suppress(OSError, psutil.Error):
            # A worker that is just ending has no command line any more.
            is_new_leader = process.pid == row.pid and process.cmdline()
            if is_new_leader or os.getsid(process.pid) != row.session:
                return False
    return bool(group)


def end_deadlock(board: Scoreboard, context: Context) -> None:
    """Let a pool stop although its last jobs wait for results of jobs that it will not start."""
    context.wait_for(lambda state: state.leaving)
    deadline = time.monotonic() + GRACE  # for another pool to bring a result
    first = [progress_of(row) for row in _deadlocked(board)]
    while True:
        time.sleep(0.25)
        rows = _deadlocked(board)
        if not rows or [progress_of(row) for row in rows] != first:
            return
        if time.monotonic() > deadline:
            break
    log.warning("the last jobs wait for results that this pool will not make; interrupting them")
    for row in rows:
        row.give_up_within(0)


def _deadlocked(board: Scoreboard) -> list[Row]:
    """The busy workers, if all of them wait for results and no worker will take another job."""
    rows = board.rows()
    busy = [row for row in rows if row.running]
    return busy if all(row.stop for row in rows) and all(map(waits_for_results, busy)) else []
