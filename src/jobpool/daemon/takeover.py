"""The one seat in a run directory, and how it passes from a manager to the next.

It is two locks: CURRENT for the manager in office, and STARTING for the one applicant.
"""

import contextlib
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from jobpool.config.paths import private_dir
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.locks import LockFile
from jobpool.pool.processes import private
from jobpool.pool.run_dir import CURRENT, STARTING, RunDir


@dataclass(frozen=True)
class Predecessor:
    """How the manager in office introduces itself to an applicant.

    Add no field: release 0.1.0 fails on one that it does not know.
    """

    pid: int
    stopping: bool
    lineage: str
    under_pid_1: bool
    embedded: str | None
    bequest: dict[str, Any]


class Takeover:
    def __init__(self, run_dir: RunDir) -> None:
        self.run_dir = run_dir
        self._locks = LockFile(run_dir.managers)

    @property
    def occupant(self) -> int | None:
        return self._locks.holder(CURRENT)

    @property
    def applicant(self) -> int | None:
        return self._locks.holder(STARTING)

    def apply_if_vacant(self) -> None:
        while not self._locks.take(STARTING):
            self._refuse_beside(self.applicant)
        self._refuse_beside(self.occupant)

    def apply_in_turn(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        while not self._locks.take(STARTING):
            if time.monotonic() > deadline:
                raise Refused(
                    f"another manager (pid {self.applicant}) is still starting after "
                    f"boot_timeout ({patience:g} s); stop it, or try again once it is ready"
                )
            time.sleep(0.01)

    def meet_predecessor(self) -> Predecessor | None:
        while (pid := self.occupant) is not None:
            try:
                answer = control.ask(self.run_dir.control, "introduce")
                return Predecessor(**control.known_fields(Predecessor, answer))
            except TimeoutError:
                raise Refused(f"the running manager (pid {pid}) does not answer") from None
            except OSError:
                time.sleep(0.01)  # it is just ending
        return None

    def take(self, commit: Callable[[], None], *, heir: bool) -> tuple[socket.socket, Any]:
        """Returns the control socket, and what the predecessor bequeaths if there is one.

        `commit` is the last thing that may fail. Until it has run, the old pool is untouched.
        """
        predecessor = bequest = None
        with contextlib.suppress(ConnectionError, FileNotFoundError):
            predecessor = control.connect(self.run_dir.control, None)
        with predecessor or contextlib.nullcontext():
            with self._new_control_socket() as listener:
                commit()
            if predecessor:
                with contextlib.suppress(ConnectionError):  # it has ended by itself
                    notice = {"command": "takeover", "pid": os.getpid(), "heir": heir}
                    predecessor.sendall(control.line(notice))
                    bequest = control.read_answer(predecessor)
        self._locks.take(CURRENT, wait=True)
        self._locks.release(STARTING)
        return listener, bequest

    def vacate(self) -> None:
        self._locks.release(CURRENT)
        self._locks.release(STARTING)

    def stop_applicant(self) -> None:
        """QUIT will do for TERM too: the manager in office has its workers' rows in its charge."""
        if pid := self.applicant:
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
