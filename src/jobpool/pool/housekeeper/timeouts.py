"""Ending, from outside, what would not end when it was asked to."""

import contextlib
import os
import signal
import time

import psutil

from jobpool.pool.log import log
from jobpool.pool.scoreboard import JOB, WORKER, Scoreboard
from jobpool.pool.subprocesses import kill_all, kill_group, members, of_job
from jobpool.pool.worker_state import Row, State, StopReason

GRACE = 5.0


def enforce(board: Scoreboard, row: Row) -> None:
    now = time.monotonic()
    started, deadline = (row.started, row.deadline) if row.running else (now, 0.0)
    if stop_reason := row.due_stop_reason(now - GRACE, started, deadline):
        if not row.stop_reason:
            _kill(board, row, stop_reason, started)
    elif row.due_stop_reason(now, started, deadline) or (row.stop and row.state != State.BUSY):
        board.wake(row)  # again and again, for a signal can fall just before a wait begins
    elif row.running and not board.alive(row):
        board.wake(row)  # its job has dropped its locks, and it takes them again


def _kill(board: Scoreboard, row: Row, stop_reason: StopReason, started: float) -> None:
    if stop_reason is not StopReason.SHUTDOWN:
        with contextlib.suppress(OSError):  # no trouble with the disk may spare the job
            board.stacks([row], patience=0.3)  # left in its file, for the failure record
        if not row.running or row.started != started:
            return  # it ended meanwhile
    row.stop_reason_for, row.stop_reason = started, stop_reason
    doing = f"in {row.text('job')}" if row.running else "between jobs"
    log.warning(
        "killing worker %d of %s %s: still there %g s after its %s",
        *(row.pid, row.text("group"), doing, GRACE, stop_reason.name.lower()),
    )
    # While it is still their parent. The lock vouches for its id.
    subprocesses = of_job(row, started) if row.running and board.holder(row, WORKER) else []
    board.signal(row, signal.SIGKILL, WORKER)
    kill_all(subprocesses)


def clear_remains(board: Scoreboard, row: Row) -> bool:
    """Kill what a dead worker's job left running. True once nothing of it is left."""
    if (pid := board.holder(row, JOB)) is not None:
        if pid:
            kill_group(pid)  # it may lead a group of its own, as RQ's work horse does
            board.signal(row, signal.SIGKILL, JOB)
        return False
    row.found_dead_at = row.found_dead_at or time.monotonic()
    if row.running and row.leads_group and _has_remains(row):
        kill_group(row.pid)
        return bool(time.monotonic() > row.found_dead_at + GRACE)  # stuck in the kernel, then
    return True


def _has_remains(row: Row) -> bool:
    """The row may be from before a reboot, and its process group somebody else's by now."""
    try:
        os.killpg(row.pid, 0)
    except OSError:
        return False
    group = list(members(row.pid))
    for process in group:
        with contextlib.suppress(OSError, psutil.Error):
            # A worker that is just ending has no command line any more.
            is_new_leader = process.pid == row.pid and process.cmdline()
            if is_new_leader or os.getsid(process.pid) != row.session:
                return False
    return bool(group)
