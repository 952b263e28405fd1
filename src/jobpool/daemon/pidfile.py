"""The pidfile. Its lock says whether it is in use; without that the number in it is not trusted."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from jobpool.pool.control import Refused
from jobpool.pool.locks import is_at, try_flock
from jobpool.pool.processes import private


def owner_of(path: Path) -> str | None:
    """What a pidfile says, provided that it is in use."""
    with contextlib.suppress(FileNotFoundError), path.open(errors="replace") as file:
        if not try_flock(file.fileno(), fcntl.LOCK_SH):
            return file.read(32).strip()
    return None


class Pidfile:
    """A pidfile that passes from one manager to the next without ever being empty."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).resolve()  # a symlink on the way may point elsewhere by the end
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.exists() and not self.path.is_file():
            raise Refused(f"the pidfile {path} is not a regular file; try --no-pidfile", status=2)
        if not os.access(self.path.parent, os.W_OK):
            raise Refused(f"the pidfile cannot be written, for {self.path.parent} is read-only")
        self._file: TextIO | None = None

    def refuse_if_taken(self, *, unless_by: int | None) -> None:
        if (owner := owner_of(self.path)) not in (None, str(unless_by)):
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
        """Unless it is a successor's by now. In a fork, whose copy is closed, it does nothing."""
        if self._file and not self._file.closed:
            with contextlib.suppress(OSError), self._file, self._exclusively():
                if is_at(self._file.fileno(), self.path):
                    self.path.unlink()

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        # Not the directory's own lock: it may be the run directory, which is held shared.
        guard = self.path.with_name(f".{self.path.name}.lock")
        while True:
            with guard.open("w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if is_at(file.fileno(), guard):
                    try:
                        yield
                    finally:
                        guard.unlink()
                    return
