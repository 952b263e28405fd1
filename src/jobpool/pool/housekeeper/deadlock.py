"""Letting a pool stop although its last jobs wait for results of jobs that it will not start."""

import time

from jobpool.pool.activity import progress_of, waits_for_results
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.log import log
from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.worker_state import Row

TIMEOUT = 5.0  # for another pool to bring a result
POLL = 0.25


def ending_waits_for_results(context: Context) -> None:
    context.wait_for(lambda manager_state: manager_state.leaving)
    board, deadline = context.generation.board, time.monotonic() + TIMEOUT
    first = [progress_of(row) for row in _deadlocked(board)]
    while True:
        time.sleep(POLL)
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
