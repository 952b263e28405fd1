"""What the manager tells all its workers at once: it writes in their rows, and nudges them."""

import signal
import time
from collections.abc import Callable, Iterator

from jobpool.pool.manager.workers import Workers
from jobpool.pool.scoreboard import HOUSEKEEPER
from jobpool.pool.worker_state import Row

# From a worker's `shutdown_timeout` to how long its job may go on. None is as long as it takes.
Allowance = Callable[[float], float | None]


class Orders:
    def __init__(self, workforce: Workers, is_current: Callable[[], bool]) -> None:
        self._workforce, self._board, self._is_current = workforce, workforce.board, is_current

    def dismiss(self, allowance: Allowance) -> None:
        for row in self._waking():
            row.dismiss(allowance(row.shutdown_timeout) if row.ready_at else 0)

    def pause(self, paused: bool) -> None:
        for row in self._waking():
            row.paused = paused

    def abort(self) -> None:
        now = time.monotonic()
        for row in self._waking():
            row.abort_at = now

    def reopen_logs(self) -> None:
        """Not by HUP, which would kill a worker whose job has reset that signal."""
        for row in self._waking():
            row.reopen_logs = True
            if row.generation != self._board.generation:
                self._board.signal(row, signal.SIGHUP, HOUSEKEEPER)

    def any_alive(self) -> bool:
        return any(map(self._board.alive, self._rows()))

    def _rows(self) -> list[Row]:
        """The current manager also answers for the workers that earlier ones left behind."""
        return self._board.rows() if self._is_current() else list(self._workforce.rows.values())

    def _waking(self) -> Iterator[Row]:
        for row in self._rows():
            yield row
            self._board.wake(row)
