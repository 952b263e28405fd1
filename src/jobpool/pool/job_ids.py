"""The id of a worker's running job, for `status`. A row has no room for it, so it has a file."""

import contextlib
import mmap
from pathlib import Path

from jobpool.pool.worker_state import Row

SIZE = 4096  # an id has up to 1,000 characters
START = 32  # before it the worker names itself, since the next of its row may write no file


class ShownId:
    """The file as its worker writes it: mapped, so that a job costs no system call."""

    def __init__(self, path: Path, row: Row) -> None:
        self._map = mmap.mmap(-1, SIZE)  # trouble with the disk must not stop the worker
        with contextlib.suppress(OSError), path.open("w+b", buffering=0) as file:
            if file.write(_owner(row).ljust(SIZE, b"\0")) == SIZE:
                self._map = mmap.mmap(file.fileno(), SIZE)

    def show(self, id: str) -> None:
        text = f"{id[:1000]}\0".encode()
        self._map[START : START + len(text)] = text


def read_id(path: Path, row: Row) -> str | None:
    with contextlib.suppress(OSError):
        if (stored := path.read_bytes()).startswith(_owner(row)):
            return stored[START:].partition(b"\0")[0].decode(errors="replace") or None
    return None


def _owner(row: Row) -> bytes:
    return b"%s %d " % (row.token, row.pid)
