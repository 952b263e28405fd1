"""The pidfile. Its lock says whether it is in use; the number in it is never trusted."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from jobpool.daemon.presence import try_flock
from jobpool.pool.control import Refused
from jobpool.pool.processes import private


class Pidfile:
    def __init__(self, path: str) -> None:
        self.path = Path(path).absolute()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._file: TextIO | None = None

    def refuse_if_taken(self, *, unless_by: int | None) -> None:
        with contextlib.suppress(FileNotFoundError), self.path.open(errors="replace") as file:
            owner = file.read(32).strip()
            if not try_flock(file.fileno(), fcntl.LOCK_SH) and owner != str(unless_by):
                raise Refused(f"{self.path} belongs to another running pool (pid {owner})")

    def write(self, *, replacing: int | None) -> None:
        """Readers see the old number or the new, never an empty file."""
        draft = self.path.with_name(f".{self.path.name}.{os.getpid()}")
        with self._exclusively():
            self.refuse_if_taken(unless_by=replacing)
            self._file = file = private(draft.open("w"))
            fcntl.flock(file, fcntl.LOCK_EX)
            print(os.getpid(), file=file, flush=True)
            draft.replace(self.path)

    def remove(self) -> None:
        """Unless it is a successor's by now."""
        if self._file and not self._file.closed:
            with contextlib.suppress(FileNotFoundError), self._file, self._exclusively():
                if os.path.samestat(os.fstat(self._file.fileno()), self.path.stat()):
                    self.path.unlink()

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        # Not the directory's own lock: it may be the run directory, which is held shared.
        guard = self.path.with_name(f".{self.path.name}.lock")
        while True:
            with guard.open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if os.fstat(file.fileno()).st_nlink:
                    try:
                        yield
                    finally:
                        guard.unlink()
                    return
