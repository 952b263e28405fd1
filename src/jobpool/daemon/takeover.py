"""The takeover: how the right to manage a run directory passes from one manager to the next.

It is two locks: CURRENT for the manager at work, and STARTING for the one that may follow it.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from typing import Any

from jobpool.config.paths import private_dir
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.locks import LockFile
from jobpool.pool.processes import private
from jobpool.pool.run_dir import CURRENT, STARTING, RunDir


class Takeover:
    """One manager's hold on those locks, and on the control socket."""

    def __init__(self, run_dir: RunDir) -> None:
        self.run_dir = run_dir
        self._locks = LockFile(run_dir.managers)

    @property
    def current(self) -> int | None:
        return self._locks.holder(CURRENT)

    @property
    def starting(self) -> int | None:
        return self._locks.holder(STARTING)

    def begin_alone(self) -> None:
        while not self._locks.take(STARTING):
            self._refuse_beside(self.starting)
        self._refuse_beside(self.current)

    def begin_in_turn(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not self._locks.take(STARTING):
            if time.monotonic() > deadline:
                raise Refused(
                    f"another manager (pid {self.starting}) is still starting after "
                    f"boot_timeout ({timeout:g} s); stop it, or try again once it is ready"
                )
            time.sleep(0.01)

    def complete(
        self, commit: Callable[[], None], *, as_successor: bool
    ) -> tuple[socket.socket, Any]:
        """Returns the control socket, and the predecessor's handover if there is one.

        `commit` is the last thing that may fail. Until it has run, the old pool is untouched.
        """
        predecessor = handover = None
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            predecessor = control.connect(self.run_dir.control, None)
        with predecessor or contextlib.nullcontext():
            with self._new_control_socket() as listener:
                commit()
            if predecessor:
                with contextlib.suppress(ConnectionError):  # it has ended by itself
                    notice = {"command": "takeover", "pid": os.getpid(), "heir": as_successor}
                    predecessor.sendall(control.line(notice))
                    handover = control.read_answer(predecessor)
        self._locks.take(CURRENT, wait=True)
        self._locks.release(STARTING)
        return listener, handover

    def release(self) -> None:
        self._locks.release(CURRENT)
        self._locks.release(STARTING)

    def bar_others(self) -> None:
        """Have no pool start here until this process ends, though the lock file may be deleted."""
        with contextlib.suppress(OSError):
            private_dir(self.run_dir.path)
            self._locks = LockFile(self.run_dir.managers)
            if self.current is None:
                self._locks.take(STARTING)

    def stop_starting(self) -> None:
        """QUIT will do for TERM too: the current manager has its workers' rows in its charge."""
        if pid := self.starting:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGQUIT)

    @contextlib.contextmanager
    def _new_control_socket(self) -> Iterator[socket.socket]:
        """It replaces the old one, in one step, if the block succeeds."""
        path = self.run_dir.control
        draft = private_dir(path.parent) / f"{path.name}.new"
        draft.unlink(missing_ok=True)
        listener = private(socket.socket(socket.AF_UNIX))
        try:
            listener.bind(str(draft))
            draft.chmod(0o600)
            listener.listen(128)
            listener.setblocking(False)
            yield listener
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _refuse_beside(self, pid: int | None) -> None:
        if pid is not None:
            raise Refused(
                f"a pool is already running here (pid {pid}, run directory {self.run_dir.path}); "
                "replace it with `jobpool swap`, or give this one its own --appname"
            )
