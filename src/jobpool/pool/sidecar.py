"""An engine's sidecar from its fork to its exit: a process with the app loaded that runs no job."""

import contextlib
import mmap
import signal
import threading
import time
from collections.abc import Iterator
from dataclasses import replace

from jobpool.pool import job_figures
from jobpool.pool.engine import ManagerState, WorkerIdentity
from jobpool.pool.exit_handlers import end_manager
from jobpool.pool.generation import Generation, Mailbox, SidecarReady
from jobpool.pool.locks import LockFile
from jobpool.pool.log import reopen_logs
from jobpool.pool.processes import handle_signals, leave, readable, set_title
from jobpool.pool.scoreboard import living

EXIT_TIMEOUT = 2.0  # once the manager has gone or let go


def main(
    engine: str, name: str, state: ManagerState, mailbox: Mailbox, generation: Generation
) -> None:
    set_title(f"jobpool-{name}", generation.appname)
    handle_signals({signal.SIGHUP: reopen_logs})  # a stop is the manager's to order
    generation.close_http()
    sidecar = SidecarProcess(generation, name, state)
    threading.Thread(target=sidecar.follow_manager, args=(mailbox,), daemon=True).start()
    engines = generation.with_app().application.engines
    engines[engine].sidecars(burst=generation.behaviour.burst)[name](sidecar)
    if generation.spawner:  # then the app's `atexit` handlers are this process's own
        end_manager(0)


class SidecarProcess:
    """Implements `engine.Sidecar`, which describes the methods."""

    def __init__(self, generation: Generation, name: str, state: ManagerState) -> None:
        self._generation, self._name, self._board = generation, name, generation.board
        self.state, self.ending = state, False
        self.manager, self.generation = generation.manager, self._board.generation
        self._lock = LockFile(self._board.run_dir.sidecar_lock(name))
        self._news = threading.Event()

    def ready(self) -> None:
        while not self._generation.to_manager.post(SidecarReady(self._name)) and not self.ending:
            time.sleep(0.05)

    def wait(self, timeout: float) -> None:
        self._news.wait(timeout)
        self._news.clear()

    def workers(self, engine: str) -> list[WorkerIdentity]:
        rows = (row for row in living(self._board) if row.text("engine") == engine)
        return [WorkerIdentity(row, self._board.run_dir, self._board.wake) for row in rows]

    def attempts(self) -> dict[str, int]:
        figures = job_figures.of_generation(self._board.run_dir, self.generation)
        return {name: each.attempts for name, each in figures.items()}

    def shared_memory(self, name: str, size: int) -> mmap.mmap:
        return self._board.run_dir.map_shared(name, size)

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        self._lock.take(0, wait=True)
        try:
            yield
        finally:
            self._lock.release(0)

    def follow_manager(self, mailbox: Mailbox) -> None:
        """Take in the manager's state until it has gone, and then see that this process ends."""
        pipe = self._generation.manager_pipe.descriptor
        while pipe not in readable([mailbox.reader.fileno(), pipe], 60):
            for self.state in mailbox.collect():
                self._news.set()
        self.state, self.ending = replace(self.state, current=False, leaving=True), True
        self._news.set()
        time.sleep(EXIT_TIMEOUT)
        leave(0)
