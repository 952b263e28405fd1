"""A mapped file with a row for every worker in the run directory, whichever manager forked it."""

import contextlib
import ctypes
import mmap
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jobpool.pool.locks import LockFile
from jobpool.pool.processes import DUMP_STACK, WAKE
from jobpool.pool.run_dir import RunDir
from jobpool.pool.worker_state import Row

CAPACITY = 8192
ROW_SIZE = ctypes.sizeof(Row)

# Each row has four lock bytes, held by:
MANAGER = 0  # its manager, from before the fork until the exit status is written down
WORKER = 1  # the worker
JOB = 2  # a process that the worker forked for a job
HOUSEKEEPER = 3  # the one housekeeper that looks after it


class Scoreboard:
    """The rows and their locks. It is opened once in a process; forks use their parent's."""

    def __init__(self, run_dir: RunDir, *, create: bool = False) -> None:
        self.run_dir = run_dir
        self._locks = LockFile(run_dir.scoreboard, create=create)
        if create:
            os.ftruncate(self._locks.descriptor, CAPACITY * ROW_SIZE)  # sparse
        self._map = mmap.mmap(self._locks.descriptor, CAPACITY * ROW_SIZE)
        self._rows: list[Row] = []
        self.generation = secrets.randbits(63)

    def all_rows(self) -> list[Row]:
        """Also those that wait for a new worker, whose counts still stand."""
        rows = self._rows
        while len(rows) < CAPACITY and self._is_set(len(rows), Row.group):
            rows = [*rows, self._row(len(rows))]  # a new list, as threads may be reading the old
        self._rows = rows
        return rows

    def rows(self) -> list[Row]:
        """Those of workers that are alive, or dead and not yet settled."""
        return [row for row in self.all_rows() if row.used]

    def allot(self, group: str) -> Row:
        """A cleared row, not yet `used`, whose MANAGER byte the caller holds."""
        for row in self._candidates(group.encode()):
            if not self._is_set(row.index, Row.used) and self.take(row, MANAGER):
                if not self._is_set(row.index, Row.used):
                    self._clear(row, group.encode())
                    return row
                self.release(row, MANAGER)
        raise OSError(f"all {CAPACITY} rows of {self.run_dir.scoreboard} are in use")

    def take(self, row: Row, byte: int) -> bool:
        return self._locks.take(4 * row.index + byte)

    def release(self, row: Row, byte: int) -> None:
        self._locks.release(4 * row.index + byte)

    def holder(self, row: Row, byte: int) -> int | None:
        return self._locks.holder(4 * row.index + byte)

    def alive(self, row: Row) -> bool:
        return self.holder(row, WORKER) is not None

    def signal(self, row: Row, number: int, byte: int = WORKER) -> None:
        """A lock vouches for the id, so a process that reuses a dead worker's is never hit."""
        if pid := self.holder(row, byte) or (byte == WORKER and self._unreaped(row)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, number)

    def wake(self, row: Row) -> None:
        self.signal(row, WAKE)

    def stacks(self, rows: list[Row], timeout: float = 1.0) -> list[str]:
        """Where each worker, or its job's process, is. It answers even from within C code."""
        paths = [self.run_dir.stack(row.index) for row in rows]
        for row, path in zip(rows, paths, strict=True):
            path.write_bytes(b"")
            self.signal(row, DUMP_STACK, JOB if self.holder(row, JOB) else WORKER)
        deadline, seen = time.monotonic() + timeout, None
        while True:
            time.sleep(0.02)
            dumps = [path.read_text(errors="replace") for path in paths]
            if (dumps == seen and all(dumps)) or time.monotonic() > deadline:
                return dumps
            seen = dumps

    def deleted_file(self, *, serving: bool) -> Path | None:
        """A file that the pool has lost from its run directory, and with it its locks or its name.

        `serving` is whether its manager has taken over, and so has made a control socket.
        """
        run_dir = self.run_dir
        if not os.fstat(self._locks.descriptor).st_nlink:  # another pool may have made a new one
            return run_dir.scoreboard
        needed = [run_dir.scoreboard, run_dir.managers]
        if serving:
            own = (row for row in self.rows() if row.generation == self.generation)
            groups = {row.text("group") for row in own if row.ready_at}
            needed += [run_dir.identity, run_dir.control, *map(run_dir.slots, groups)]
        return next((path for path in needed if not os.path.exists(path)), None)

    def _unreaped(self, row: Row) -> int:
        """The id of a worker that holds no lock itself, while its manager keeps the id taken."""
        is_parent = row.generation == self.generation and row.manager == os.getpid()
        return int(row.pid) if not row.reaped and (is_parent or self.holder(row, MANAGER)) else 0

    def _is_set(self, index: int, field: Any) -> bool:
        """Not through the map: on a full tmpfs, even a look at an unwritten page is a SIGBUS."""
        return any(os.pread(self._locks.descriptor, 8, index * ROW_SIZE + field.offset))

    def _row(self, index: int) -> Row:
        row = Row.from_buffer(self._map, index * ROW_SIZE)
        row.index = index
        return row

    def _candidates(self, group: bytes) -> Iterator[Row]:
        rows = self.all_rows()
        yield from (row for row in rows if not row.used and row.group == group)
        yield from map(self._row, range(len(rows), CAPACITY))
        yield from rows

    def _clear(self, row: Row, group: bytes) -> None:
        # Written, not assigned: on a full disk that is an error here, and no SIGBUS later.
        start = 0
        if self._is_set(row.index, Row.group):  # a blank name would hide the rows after it
            start = Row.used.offset if row.group == group else Row.endings.offset
        zeros = bytes(ROW_SIZE - start)
        if os.pwrite(self._locks.descriptor, zeros, row.index * ROW_SIZE + start) < len(zeros):
            raise OSError(f"the disk of {self.run_dir.path} is full")
        row.group = group  # last, for it tells others that the row is there


def living(board: Scoreboard) -> list[Row]:
    """The workers of all generations."""
    return sorted(filter(board.alive, board.rows()), key=lambda row: (row.group, row.pid))


def by_group(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.text("group")].append(row)
    return groups
