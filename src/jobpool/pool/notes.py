"""What workers have found out for `status`, as one small file in the run directory for each topic.

The scoreboard has no room for it, and it must outlast the process that found it.
"""

import contextlib
import os
from pathlib import Path
from typing import TypeVar

import msgspec

from jobpool.pool.scoreboard import Scoreboard

MOST = 200


class LateImport(msgspec.Struct):
    """A module that a job imported, and what that cost its process, in seconds and bytes."""

    module: str
    seconds: float
    memory: int
    preloaded: list[str]  # the `app` setting


class OverMemory(msgspec.Struct):
    """A worker that `max_memory` retired early. `copied` bytes had been shared with the manager."""

    group: str
    jobs: int
    limit: int
    used: int
    copied: int
    at: float


N = TypeVar("N", LateImport, OverMemory)


class Notes:
    """One generation's notes. Trouble with the disk fails neither a job nor `status`."""

    def __init__(self, board: Scoreboard, generation: int) -> None:
        self._board, self._generation = board, generation

    def has(self, kind: type[N], topic: str) -> bool:
        return os.path.exists(self._path(kind, topic))

    def write(self, topic: str, note: N) -> None:
        with contextlib.suppress(OSError):
            self._remove_outdated()
            if len(self._files(type(note))) < MOST:
                self._path(type(note), topic).write_bytes(msgspec.json.encode(note))

    def remove(self, kind: type[N], topic: str) -> None:
        with contextlib.suppress(OSError):
            self._path(kind, topic).unlink()

    def read(self, kind: type[N]) -> list[N]:
        notes = []
        for path in self._files(kind):
            with contextlib.suppress(OSError, msgspec.DecodeError):  # it is being written
                notes.append(msgspec.json.decode(path.read_bytes(), type=kind))
        return notes

    def _path(self, kind: type[N], topic: str) -> Path:
        return self._board.run_dir.note(self._generation, kind.__name__, topic)

    def _files(self, kind: type[N]) -> list[Path]:
        return self._board.run_dir.notes(self._generation, kind.__name__)

    def _remove_outdated(self) -> None:
        run_dir, living = self._board.run_dir, {row.generation for row in self._board.rows()}
        current = {path for generation in living for path in run_dir.notes(generation)}
        for path in set(run_dir.notes()) - current:
            path.unlink(missing_ok=True)
