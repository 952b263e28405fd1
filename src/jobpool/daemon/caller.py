"""Whoever waits to hear how a start went: the parent of `--daemon`, or `jobpool swap`."""

import contextlib
import os
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from jobpool.config import redact
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.processes import private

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
    """It is answered once; later answers go nowhere."""

    def __init__(self, connection: socket.socket, crash_output: CrashOutput) -> None:
        self.connection, self.crash_output = private(connection), crash_output

    def confirm(self, message: str) -> None:
        self._answer(message=message)

    def refuse(self, refusal: Refused) -> None:
        self._answer(error=str(refusal), status=refusal.status)

    def _answer(self, **fields: object) -> None:
        with self.connection, contextlib.suppress(OSError):
            self.connection.sendall(control.line(fields))
