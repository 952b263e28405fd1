"""The id of a worker's running job, for `status`. A row has no room for it, so it has a file."""

import contextlib
import mmap
from pathlib import Path

from jobpool.pool.worker_state import Row

SIZE = 4096  # an id has up to 1,000 characters
START = 32  # before it lies the worker's token, since the next worker of a row may write no file


class ShownId:
    """The file as its worker writes it: mapped, so that a job costs no system call."""

    def __init__(self, path: Path, row: Row) -> None:
        self._map = mmap.mmap(-1, SIZE)  # trouble with the disk must not stop the worker
        with contextlib.suppress(OSError), path.open("w+b", buffering=0) as file:
            if file.write(row.token.ljust(SIZE, b"\0")) == SIZE:
                self._map = mmap.mmap(file.fileno(), SIZE)

    def show(self, id: str) -> None:
        text = f"{id[:1000]}\0".encode()
        self._map[START : START + len(text)] = text


def read_id(path: Path, row: Row) -> str | None:
    with contextlib.suppress(OSError):
        if (stored := path.read_bytes()).startswith(row.token):
            return stored[START:].partition(b"\0")[0].decode(errors="replace") or None
    return None
