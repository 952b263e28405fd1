"""The one seat in a run directory, and how it passes from a manager to the next."""

import contextlib
import errno
import os
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jobpool.config.places import private_dir
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.locks import LockFile
from jobpool.pool.processes import private
from jobpool.pool.run_dir import CURRENT, STARTING, RunDir

PORT_PATIENCE = 2.0  # a killed pool's housekeeper needs a moment to let go of the port


class Seat:
    def __init__(self, run_dir: RunDir) -> None:
        self.run_dir = run_dir
        self._locks = LockFile(run_dir.managers)

    @property
    def occupant(self) -> int | None:
        return self._locks.holder(CURRENT)

    def apply(self, *, replace: bool) -> dict[str, Any] | None:
        """Become the one manager that is starting. Returns the description of the running one."""
        while not self._locks.take(STARTING, wait=replace):
            self._refuse_beside(self._locks.holder(STARTING))
        if not replace:
            self._refuse_beside(self.occupant)
        while self.occupant is not None:
            try:
                return control.ask(self.run_dir.control, "describe")
            except TimeoutError:
                raise self._unresponsive() from None
            except OSError:
                time.sleep(0.01)  # it is just ending
        return None

    def take(
        self, *, heir: bool, before: Callable[[int | None], None]
    ) -> tuple[socket.socket, Any]:
        """Returns the control socket, and what the predecessor bequeaths if there is one.

        `before` is the last thing that may fail: it runs once the predecessor is known to
        answer, and before that is told to go.
        """
        line = None
        try:
            if self.occupant is not None:
                with contextlib.suppress(ConnectionError, FileNotFoundError):
                    control.ask(self.run_dir.control, "describe")
                    line = control.connect(self.run_dir.control, None)
        except TimeoutError:
            raise self._unresponsive() from None
        listener, draft = self._listen()
        before(self.occupant)
        draft.replace(self.run_dir.control)
        bequest = None
        if line:
            with line, contextlib.suppress(ConnectionError):  # it has ended by itself
                line.sendall(control.line({"command": "takeover", "heir": heir}))
                bequest = control.read_answer(line)
        self._locks.take(CURRENT, wait=True)
        self._locks.release(STARTING)
        return listener, bequest

    def vacate(self) -> None:
        self._locks.release(CURRENT)
        self._locks.release(STARTING)

    def stop_applicant(self) -> None:
        if pid := self._locks.holder(STARTING):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGQUIT)

    def http_listener(self, address: tuple[str, int]) -> socket.socket:
        """The predecessor's own socket if it has this address, so that no probe is refused."""
        if self.occupant is not None:
            with contextlib.suppress(OSError), control.connect(self.run_dir.control, 10) as line:
                line.sendall(control.line({"command": "http", "address": address}))
                for descriptor in socket.recv_fds(line, 1024, 1)[1]:
                    os.set_inheritable(descriptor, False)
                    return socket.socket(fileno=descriptor)
        family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        deadline = time.monotonic() + PORT_PATIENCE
        while True:
            try:
                return socket.create_server(address, family=family)
            except OSError as error:
                if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                    raise Refused(f"`http` cannot be served: {error}") from None
                time.sleep(0.05)

    def _listen(self) -> tuple[socket.socket, Path]:
        draft = private_dir(self.run_dir.control.parent) / f"{self.run_dir.control.name}.new"
        draft.unlink(missing_ok=True)
        listener = private(socket.socket(socket.AF_UNIX))
        listener.bind(str(draft))
        draft.chmod(0o600)
        listener.listen(128)
        listener.setblocking(False)
        return listener, draft

    def _refuse_beside(self, pid: int | None) -> None:
        if pid is not None:
            raise Refused(
                f"a pool is already running here (pid {pid}, run directory {self.run_dir.path}); "
                "replace it with `jobpool swap`, or give this one its own --appname"
            )

    def _unresponsive(self) -> Refused:
        return Refused(f"the running manager (pid {self.occupant}) does not answer")
