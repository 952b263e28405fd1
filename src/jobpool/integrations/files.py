"""Open files: forks read from positions of their own, and what is buffered is written once."""

import contextlib
import io
import os
import stat
import weakref
from functools import partial
from typing import Any

from jobpool.integrations.inherited import Repair

_writers: weakref.WeakSet[Any] = weakref.WeakSet()


def prepare_reader(file: io.FileIO) -> Repair | None:
    return partial(_reopen, weakref.ref(file)) if _is_apps(file) and not file.writable() else None


def prepare_writer(file: Any) -> None:
    with contextlib.suppress(AttributeError, ValueError):  # in memory, or detached
        raw = getattr(file, "buffer", file).raw
        if isinstance(raw, io.FileIO) and _is_apps(raw) and raw.writable():
            _writers.add(file)


def flush() -> None:
    """Before a fork, which would write it again, and before an exit that closes no file."""
    for file in _writers:
        with contextlib.suppress(OSError, ValueError):
            file.flush()


def _is_apps(file: io.FileIO) -> bool:
    """Whether it is open, a regular file, and no standard stream."""
    try:
        return file.fileno() > 2 and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except (OSError, ValueError):
        return False


def _reopen(reference: weakref.ref[io.FileIO]) -> None:
    """An inherited descriptor shares its position, so each worker's read would move the others'."""
    if not (file := reference()) or file.closed:
        return
    descriptor = file.fileno()
    link = f"/proc/self/fd/{descriptor}"  # which also finds a file that has been renamed or deleted
    with (
        contextlib.suppress(OSError),
        io.FileIO(link if os.path.exists(link) else str(file.name)) as own,
    ):
        if os.path.sameopenfile(own.fileno(), descriptor):
            own.seek(file.tell())
            os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))
