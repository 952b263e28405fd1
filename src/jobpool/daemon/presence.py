"""Locks that say "in use", for things that several generations share."""

import fcntl
import os
from collections.abc import Callable
from pathlib import Path


def try_flock(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Presence:
    """A shared lock on a directory. Every fork inherits it, so it lasts as long as any of them."""

    def __init__(self, make_directory: Callable[[], Path]) -> None:
        while True:
            self.path = make_directory()
            self._descriptor = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._descriptor, fcntl.LOCK_SH)  # waits for somebody who is tidying up
            if self.path.exists() and os.path.samestat(
                os.fstat(self._descriptor), self.path.stat()
            ):
                return
            os.close(self._descriptor)

    def leave(self, tidy_up: Callable[[], None]) -> None:
        """The last one out calls `tidy_up`, while nobody can come in."""
        os.close(self._descriptor)
        try:
            descriptor = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            return
        try:
            if try_flock(descriptor, fcntl.LOCK_EX):
                tidy_up()
        finally:
            os.close(descriptor)


def hold_shared_lock(path: str) -> None:
    """`--lock`: held until the pool's last process ends, so that `flock -x` waits for that."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    fcntl.flock(os.open(path, os.O_RDONLY | os.O_CREAT, 0o644), fcntl.LOCK_SH)
