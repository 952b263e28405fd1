"""Locks that say "in use", for things that several generations share."""

import contextlib
import fcntl
import os
from collections.abc import Callable
from pathlib import Path


class SharedLock:
    """A shared lock on a file or folder. Forks inherit it, so it lasts as long as any of them."""

    def __init__(self, make: Callable[[], Path]) -> None:
        while True:
            self.path = make()
            with contextlib.suppress(FileNotFoundError):  # the last one out has just removed it
                self._descriptor = os.open(self.path, os.O_RDONLY)
                fcntl.flock(self._descriptor, fcntl.LOCK_SH)  # waits for one who is tidying up
                if is_at(self._descriptor, self.path):
                    return
                self.close()

    def close(self) -> None:
        os.close(self._descriptor)

    def leave(self, tidy_up: Callable[[], None]) -> None:
        """The last one out calls `tidy_up`, while nobody can come in."""
        self.close()
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return
        try:
            if try_flock(descriptor, fcntl.LOCK_EX) and is_at(descriptor, self.path):
                tidy_up()
        finally:
            os.close(descriptor)


def touched(path: Path) -> Path:
    """An existing file is left as it is: it may be another user's, which we can only read."""
    path.parent.mkdir(parents=True, exist_ok=True)
    os.close(os.open(path, os.O_RDONLY | os.O_CREAT, 0o644))
    return path


def try_flock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def is_at(descriptor: int, path: Path) -> bool:
    """A lock on a file that has been deleted or replaced keeps nobody out."""
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
