"""When `--burst` is over. A worker cannot tell alone: another's job may yet enqueue more."""

import time

from jobpool.pool.manager.crew import WorkerSet
from jobpool.pool.scoreboard import Scoreboard


class Burst:
    POLL = 0.02

    def __init__(self, board: Scoreboard) -> None:
        self._board = board
        self._last_activity = 0.0

    def is_over(self, crew: WorkerSet) -> bool:
        """Whether every worker has found its queues empty since the last job anywhere ended."""
        rows = crew.staying()
        drained_at = min((row.drained_at for row in rows), default=time.monotonic())
        if crew.lacking() or any(
            row.running or row.stop or row.reaped for row in self._board.rows()
        ):
            self._last_activity = time.monotonic()
        return bool(drained_at > max([self._last_activity, *(row.ended for row in rows)]))
