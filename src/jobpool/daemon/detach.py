"""`--daemon`, and the answer to whoever waits for a start: its parent, or `jobpool swap`."""

import contextlib
import os
import signal
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jobpool.config import redact
from jobpool.pool import control
from jobpool.pool.control import Refused, read_answer
from jobpool.pool.log import flush_output
from jobpool.pool.processes import STOP_SIGNALS, private
from jobpool.pool.worker_state import describe_exit

MOST_CRASH_OUTPUT = 4000


@dataclass(frozen=True)
class CrashOutput:
    """A nameless file, for what a manager says as it dies in a way that leaves it no answer."""

    descriptor: int

    @classmethod
    def create(cls, directory: Path | None = None) -> Self:
        descriptor, path = tempfile.mkstemp(dir=directory)
        os.unlink(path)
        return cls(descriptor)

    def read(self) -> bytes:
        """Of many, the first and the last: a crash names its cause first, a traceback last."""
        size, half = os.fstat(self.descriptor).st_size, MOST_CRASH_OUTPUT // 2
        head, tail = (os.pread(self.descriptor, half, at) for at in (0, max(half, size - half)))
        return head + (b"\n[...]\n" if size > MOST_CRASH_OUTPUT else b"") + tail

    def refusal(self, what_happened: str) -> Refused:
        words = self.read().decode(errors="replace").strip()
        return Refused(redact(f"{what_happened}:\n{words}") if words else what_happened)

    def close(self) -> None:
        os.close(self.descriptor)


class Caller:
    """The command that waits to hear how a start went. Only the first answer reaches it."""

    def __init__(self, connection: socket.socket, crash_output: CrashOutput) -> None:
        self.connection, self.crash_output = private(connection), crash_output

    def confirm(self, message: str) -> None:
        self._answer(message=message)

    def refuse(self, refusal: Refused) -> None:
        self._answer(error=str(refusal), status=refusal.status)

    def _answer(self, **fields: object) -> None:
        with self.connection, contextlib.suppress(OSError):
            self.connection.sendall(control.line(fields))


@dataclass(frozen=True)
class Detached:
    """As the process that forked it sees it."""

    pid: int
    connection: socket.socket
    crash_output: CrashOutput

    def await_readiness(self) -> str:
        """Returns what it has to say once it is ready. Until then, a stop signal is for it."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _frame: os.kill(self.pid, number))
        with self.connection, contextlib.closing(self.crash_output):
            try:
                return str(read_answer(self.connection)["message"])
            except Refused:
                self._await_end()  # so that nothing of it is left when the caller tries again
                raise
            except ConnectionError:
                ending = f"the pool {self._await_end()} before it was ready"
                raise self.crash_output.refusal(ending) from None

    def _await_end(self) -> str:
        return describe_exit(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))


def detach() -> Detached | Caller:
    """Forks, and returns to each side the other."""
    callers_end, daemons_end = socket.socketpair()
    crash_output = CrashOutput.create()
    flush_output()
    if pid := os.fork():
        daemons_end.close()
        return Detached(pid, callers_end, crash_output)
    callers_end.close()
    os.setsid()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return Caller(daemons_end, crash_output)
