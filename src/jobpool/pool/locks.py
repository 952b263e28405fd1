"""POSIX locks on single bytes: the kernel's word on who is alive, across unrelated processes."""

import errno
import fcntl
import os
import struct
import sys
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
