"""The manager's own workers: forking them, and what is done when one ends."""

import os
import secrets
import time
from collections import Counter
from dataclasses import dataclass

from jobpool.config import Config, QueueList
from jobpool.pool import fork_safety
from jobpool.pool.generation import Generation
from jobpool.pool.log import log
from jobpool.pool.processes import fork
from jobpool.pool.scoreboard import MANAGER
from jobpool.pool.subprocesses import kill_group
from jobpool.pool.worker.main import main
from jobpool.pool.worker_state import Row


@dataclass(frozen=True)
class Spawned:
    """What an `after_spawn` hook is told."""

    pid: int
    group: str
    queues: list[str]


class Workers:
    def __init__(self, generation: Generation) -> None:
        self.generation, self.board = generation, generation.board
        self.rows: dict[int, Row] = {}
        self.deaths: Counter[str] = Counter()
        self.next_fork = 0.0

    def spawn(self, group: str, config: Config, **orders: object) -> Row:
        generation, own_group = self.generation, not self.generation.behaviour.single_process_group
        settings = config.group(group)
        if settings.engine not in generation.application.engines:
            raise OSError(f"engine {settings.engine} was not loaded at the start; swap to use it")
        row = self.board.allot(group)
        row.token = token = secrets.token_hex(4).encode()
        row.set_text("engine", settings.engine)
        row.set_text("host", os.uname().nodename)
        row.generation, row.manager = self.board.generation, generation.manager
        row.session, row.leads_group = os.getsid(0), own_group
        row.born, row.shutdown_timeout = time.monotonic(), settings.shutdown_timeout
        for name, value in orders.items():
            setattr(row, name, value)
        row.used = True

        fork_safety.before_fork()
        try:
            pid = fork(lambda: main(generation, row, token, config), own_group=own_group)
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
        if row.running and row.leads_group:
            kill_group(pid)  # before its job is put back, and before its slot has a new worker
        row.status = status
        crash_output = Row.from_buffer_copy(row)
        crash_output.reaped = True
        self._hand_to_housekeeper(row)
        if status or not crash_output.stop:
            self.deaths[crash_output.text("group")] += 1
        return crash_output

    def _hand_to_housekeeper(self, row: Row) -> None:
        row.reaped = True
        self.board.release(row, MANAGER)
        self.generation.to_housekeeper.post()
