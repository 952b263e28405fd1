"""Figures by job name. Each worker counts into a mapped file, and housekeepers collect those.

A file serves the workers of one row and one generation, in turn. So it has one writer at a time,
outlasts a worker that is recycled or killed, and never mixes two releases.
"""

import contextlib
import fcntl
import struct
import threading
from collections.abc import Iterable, Iterator
from dataclasses import astuple
from pathlib import Path

from jobpool.pool.entries import Entries, fitted
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.shown_jobs import jobs_of
from jobpool.pool.worker_state import Row
from jobpool.store import MOST_JOB_NAMES, OTHER_JOBS, Figures

ATTEMPTS, FAILURES, RUN_SECONDS, WAITS, WAIT_SECONDS = range(5)
SUMS = struct.Struct("5d")
ENTRY = struct.Struct(f"{SUMS.size}s{SUMS.size}s256p")  # the sums, those collected so far, the name
UNNAMED = "(unnamed)"


class Counters(dict[str, "memoryview[float]"]):
    """A file as its writer sees it: by job name, the sums to add to."""

    def __init__(self, path: Path) -> None:
        self._entries = _entries(path)
        self._places: dict[bytes, int] | None = None

    def add(self, name: str, figures: Figures) -> None:
        sums = self[name]
        for index, figure in enumerate(astuple(figures)):
            sums[index] += figure

    def __missing__(self, name: str) -> "memoryview[float]":
        if self._places is None:
            self._places = {ENTRY.unpack(e)[2]: at for at, e in enumerate(self._entries.read())}
        key, content = fitted(name or UNNAMED), None
        if key not in self._places:
            if len(self._places) >= MOST_JOB_NAMES and name != OTHER_JOBS:
                return self[OTHER_JOBS]
            self._places[key], content = len(self._places), ENTRY.pack(b"", b"", key)
        sums = self._entries.open(self._places[key], content)[: SUMS.size].cast("d")
        if len(self) < 2 * MOST_JOB_NAMES:  # any number of long names may be cut to one
            self[name] = sums
        return sums


def of_generation(run_dir: RunDir, generation: int) -> dict[str, Figures]:
    """What one generation's workers have done, the dead and recycled ones included."""
    return _read(run_dir.all_figures(generation))


def count_death(run_dir: RunDir, row: Row, *, blamed: bool, killed: bool) -> None:
    """Count the attempts that ended with a worker. A kill is a failure only of what was overdue."""
    jobs, died = jobs_of(row, run_dir), row.found_dead_at
    overdue = [job for job in jobs if 0 < job.deadline <= died] or jobs[:1]
    counters = Counters(run_dir.figures(row.generation, row.index))
    for job in jobs:
        failed = blamed and (not killed or job in overdue)
        counters.add(job.name, Figures(1, int(failed), max(died - job.started, 0)))


class Collector:
    """Moves what is new in all generations' files into the pool's totals, and keeps it as news.

    During a swap two housekeepers do this. Under a lock, whichever comes first takes it.
    """

    def __init__(self, board: Scoreboard) -> None:
        self._board, self._run_dir = board, board.run_dir
        self._lock, self._closed = threading.Lock(), False
        self._news: dict[str, Figures] = {}
        self._endings = 0  # on the scoreboard, as of the last collection

    def totals(self) -> dict[str, Figures]:
        """Since the pool started."""
        with self._lock:
            self._collect()
            return _read([self._run_dir.total_figures])

    def take_news(self, *, last: bool = False) -> dict[str, Figures]:
        """Since the previous call. After the `last`, the run directory is left alone."""
        with self._lock:
            self._collect(wait=last)
            news, self._news, self._closed = self._news, {}, self._closed or last
            return news

    def _collect(self, *, wait: bool = False) -> None:
        endings = sum(sum(row.endings[:]) for row in self._board.all_rows())
        if self._closed or endings == self._endings:
            return
        with contextlib.suppress(OSError), self._run_dir.total_figures.open("ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            paths, found = self._run_dir.all_figures(), dict[str, Figures]()
            in_use = {self._board.generation, *(row.generation for row in self._board.rows())}
            for path in paths:
                _add_up(found, _take_uncollected(path))
                if self._run_dir.generation_of(path) not in in_use:
                    path.unlink()
            totals = Counters(self._run_dir.total_figures)
            for name, figures in found.items():
                totals.add(name, figures)
            _add_up(self._news, found.items())
            self._endings = endings


def _take_uncollected(path: Path) -> Iterator[tuple[str, Figures]]:
    entries = _entries(path)
    for index, entry in enumerate(entries.read()):
        sums, collected, name = ENTRY.unpack(entry)
        if sums != collected:
            entries.open(index)[SUMS.size : 2 * SUMS.size] = sums
            pairs = zip(SUMS.unpack(sums), SUMS.unpack(collected), strict=True)
            yield name.decode(errors="ignore"), _figures(now - before for now, before in pairs)


def _read(paths: Iterable[Path]) -> dict[str, Figures]:
    totals: dict[str, Figures] = {}
    for path in paths:
        entries = map(ENTRY.unpack, _entries(path).read())
        _add_up(
            totals, ((n.decode(errors="ignore"), _figures(SUMS.unpack(s))) for s, _, n in entries)
        )
    return totals


def _add_up(totals: dict[str, Figures], more: Iterable[tuple[str, Figures]]) -> None:
    for name, figures in more:
        key = name if name in totals or len(totals) < MOST_JOB_NAMES else OTHER_JOBS
        totals[key] = totals[key] + figures if key in totals else figures


def _figures(sums: Iterable[float]) -> Figures:
    attempts, failures, run_seconds, waits, wait_seconds = sums
    return Figures(int(attempts), int(failures), run_seconds, int(waits), wait_seconds)


def _entries(path: Path) -> Entries:
    return Entries(path, ENTRY.size, MOST_JOB_NAMES + 1)
