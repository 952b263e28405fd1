"""File locks: the kernel's word on who is alive and what is in use, across unrelated processes."""

import contextlib
import errno
import fcntl
import os
import struct
import sys
from collections.abc import Callable
from pathlib import Path

if sys.platform == "linux":
    _FLOCK, _FIELDS = struct.Struct("hhqqi4x"), ("type", "whence", "start", "length", "pid")
else:
    _FLOCK, _FIELDS = struct.Struct("qqihh"), ("start", "length", "pid", "type", "whence")


class LockFile:
    """Open it once in a process: closing any descriptor of the file drops all locks on it.

    Children inherit the descriptor but none of the locks.
    """

    def __init__(self, path: Path, *, create: bool = True) -> None:
        self.descriptor = os.open(path, os.O_RDWR | (os.O_CREAT if create else 0), 0o600)

    def take(self, byte: int, length: int = 1, *, wait: bool = False) -> bool:
        try:
            fcntl.lockf(
                self.descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB), length, byte
            )
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EAGAIN):
                raise
            return False
        return True

    def release(self, byte: int) -> None:
        fcntl.lockf(self.descriptor, fcntl.LOCK_UN, 1, byte)

    def holder(self, byte: int, length: int = 1) -> int | None:
        """Another process that holds any of these bytes; a length of 0 means all from `byte` on.

        It is 0 for a process in another PID namespace, which is alive but cannot be signalled.
        """
        query = {"type": fcntl.F_WRLCK, "whence": 0, "start": byte, "length": length, "pid": 0}
        packed = fcntl.fcntl(self.descriptor, fcntl.F_GETLK, _FLOCK.pack(*map(query.get, _FIELDS)))
        answer: dict[str, int] = dict(zip(_FIELDS, _FLOCK.unpack(packed), strict=True))
        return None if answer["type"] == fcntl.F_UNLCK else answer["pid"]

    def close(self) -> None:
        os.close(self.descriptor)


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
