"""All of a manager's workers: forking them, giving them orders, and reaping them."""

import math
import os
import secrets
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from jobpool.config import Config, QueueList
from jobpool.pool.generation import Generation
from jobpool.pool.log import log
from jobpool.pool.processes import fork, kill_group
from jobpool.pool.scoreboard import HOUSEKEEPER, MANAGER
from jobpool.pool.worker.main import main
from jobpool.pool.worker_state import Row

# From a worker's `shutdown_timeout` to how long its job may go on. None is as long as it takes.
Allowance = Callable[[float], float | None]


@dataclass(frozen=True)
class Spawned:
    """What an `after_spawn` hook is told."""

    pid: int
    group: str
    queues: list[str]


class Workers:
    """An order is written into a worker's row, and a signal only makes the worker look."""

    def __init__(self, generation: Generation) -> None:
        self.generation, self.board = generation, generation.board
        self.rows: dict[int, Row] = {}
        self.deaths: Counter[str] = Counter()
        self.next_fork = 0.0
        self.current = False  # then it also answers for the workers that earlier managers left
        self._token = secrets.token_hex(4).encode()  # with its process id, it names a worker

    def spawn(self, group: str, config: Config, **orders: object) -> Row:
        generation, own_group = self.generation, not self.generation.behaviour.single_process_group
        settings = config.group(group)
        if settings.engine not in generation.application.engines:
            raise OSError(f"engine {settings.engine} was not loaded at the start; swap to use it")
        row = self.board.allot(group)
        row.token = token = self._token
        row.set_text("engine", settings.engine)
        row.set_text("host", os.uname().nodename)
        row.generation, row.manager = self.board.generation, generation.manager
        row.session, row.leads_group = os.getsid(0), own_group
        row.born, row.shutdown_timeout = time.monotonic(), settings.shutdown_timeout
        for name, value in orders.items():
            setattr(row, name, value)
        row.used = True

        work = partial(main, row=row, token=token, config=config)
        try:
            pid = fork(lambda: generation.run(work), own_group=own_group)
        except OSError:
            self._hand_to_housekeeper(row)
            raise
        row.pid = pid
        self.rows[pid] = row
        self.next_fork = time.monotonic() + generation.behaviour.spawn_delay
        try:
            spawned = Spawned(pid, group, list(QueueList.parse(group).patterns))
            generation.application.run_hooks("after_spawn", spawned)
        except Exception:
            log.exception("an after_spawn hook failed")
        return row

    def reap(self, pid: int, status: int) -> Row:
        """Returns a copy of the row, which may be another worker's a moment later."""
        row = self.rows.pop(pid)
        if row.leads_group:
            kill_group(pid)  # before its job is put back, and before its slot has a new worker
        row.status = status
        copy = Row.from_buffer_copy(row)
        copy.reaped = True
        self._hand_to_housekeeper(row)
        if status or not copy.stop:
            self.deaths[copy.text("group")] += 1
        return copy

    def dismiss(self, allowance: Allowance) -> None:
        for row in self._ordering():
            row.dismiss(allowance(row.shutdown_timeout) if row.ready_at else 0)

    def describe_stop(self, allowance: Allowance) -> str:
        """What `dismiss` means for the running jobs, as a line of the log."""
        groups: dict[float, set[str]] = {}
        for row in self._in_charge():
            if (seconds := allowance(row.shutdown_timeout)) is not None and seconds < math.inf:
                groups.setdefault(seconds, set()).add(row.text("group"))
        limits = [
            f"{after:g} s in {' and '.join(sorted(groups[after]))}" for after in sorted(groups)
        ]
        but = f"; they are interrupted after {', '.join(limits)}" if limits else ""
        return f"stopping once the running jobs have ended{but}"

    def pause(self, paused: bool) -> None:
        for row in self._ordering():
            row.paused = paused

    def abort(self) -> None:
        now = time.monotonic()
        for row in self._ordering():
            row.abort_at = now

    def reopen_logs(self) -> None:
        """Not by HUP, which would kill a worker whose job has reset that signal."""
        for row in self._ordering():
            row.reopen_logs = True
            if row.generation != self.board.generation:
                self.board.signal(row, signal.SIGHUP, HOUSEKEEPER)

    def any_alive(self) -> bool:
        return any(map(self.board.alive, self._in_charge()))

    def _in_charge(self) -> list[Row]:
        return self.board.rows() if self.current else list(self.rows.values())

    def _ordering(self) -> Iterator[Row]:
        for row in self._in_charge():
            yield row
            self.board.wake(row)

    def _hand_to_housekeeper(self, row: Row) -> None:
        row.reaped = True
        self.board.release(row, MANAGER)
        self.generation.to_housekeeper.post()
