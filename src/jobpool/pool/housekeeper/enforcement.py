"""Ending, from outside, what would not end when it was asked to."""

import os
import signal
import time

from jobpool.pool.log import log
from jobpool.pool.processes import kill_group, members
from jobpool.pool.row import Row, State, Verdict
from jobpool.pool.scoreboard import JOB, LIFE, Scoreboard

GRACE = 5.0


def enforce(board: Scoreboard, row: Row) -> None:
    now = time.monotonic()
    started, deadline = (row.started, row.deadline) if row.running else (now, 0.0)
    if verdict := row.due_verdict(now - GRACE, started, deadline):
        if not row.verdict:
            _kill(board, row, verdict, started)
    elif row.due_verdict(now, started, deadline) or (row.stop and row.state != State.BUSY):
        board.nudge(row)  # again and again, for a signal can fall just before a wait begins


def _kill(board: Scoreboard, row: Row, verdict: Verdict, started: float) -> None:
    if row.running:
        board.stacks([row], patience=0.3)  # left in its file, for the failure record
        if verdict is not Verdict.SHUTDOWN and (not row.running or row.started != started):
            return  # it ended meanwhile
    row.verdict_on, row.verdict = started, verdict
    doing = f"in {row.text('job')}" if row.running else "between jobs"
    log.warning(
        "killing worker %d of %s %s: still there %g s after its %s",
        *(row.pid, row.text("group"), doing, GRACE, verdict.name.lower()),
    )
    board.signal(row, signal.SIGKILL, LIFE)


def clear_remains(board: Scoreboard, row: Row) -> bool:
    """Kill what a dead worker's job left running. True once nothing of it is left."""
    if (pid := board.holder(row, JOB)) is not None:
        if pid:
            kill_group(pid)  # it may lead a group of its own, as RQ's work horse does
            board.signal(row, signal.SIGKILL, JOB)
        return False
    if row.running and row.leads_group and not row.reaped and _group_is_still_its_own(row):
        kill_group(row.pid)  # the manager does this when it reaps, but the manager is gone
    return True


def _group_is_still_its_own(row: Row) -> bool:
    """The row may be from before a reboot, and its process id somebody else's by now."""
    pids = [process.pid for process in members(row.pid)]
    try:
        return bool(pids) and row.pid not in pids and os.getsid(pids[0]) == row.session
    except OSError:
        return False
