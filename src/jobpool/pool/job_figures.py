"""Figures by job name. Each worker counts into a mapped file, and housekeepers collect those.

A file serves the workers of one row and one generation, in turn. So it has one writer at a time,
outlasts a worker that is recycled or killed, and never mixes two releases.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace
from pathlib import Path

from jobpool.pool.entries import Entries, fitted
from jobpool.pool.run_dir import RunDir
from jobpool.store import MOST_JOB_NAMES, OTHER_JOBS, Figures

# As in Figures, but the first has only the attempts that WAITS has not, to save each job a sum.
OTHER_ATTEMPTS, FAILURES, RUN_SECONDS, WAITS, WAIT_SECONDS = range(5)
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
        stored = replace(figures, attempts=figures.attempts - figures.waits)
        for index, figure in enumerate(astuple(stored)):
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
    return read(run_dir.all_figures(generation))


def take_uncollected(path: Path) -> Iterator[tuple[str, Figures]]:
    """What has been counted in a file since the last such call, by any process."""
    entries = _entries(path)
    for index, entry in enumerate(entries.read()):
        sums, collected, name = ENTRY.unpack(entry)
        if sums != collected:
            entries.open(index)[SUMS.size : 2 * SUMS.size] = sums
            pairs = zip(SUMS.unpack(sums), SUMS.unpack(collected), strict=True)
            yield name.decode(errors="ignore"), _figures(now - before for now, before in pairs)


def read(paths: Iterable[Path]) -> dict[str, Figures]:
    totals: dict[str, Figures] = {}
    for path in paths:
        entries = map(ENTRY.unpack, _entries(path).read())
        add_up(
            totals, ((n.decode(errors="ignore"), _figures(SUMS.unpack(s))) for s, _, n in entries)
        )
    return totals


def add_up(totals: dict[str, Figures], more: Iterable[tuple[str, Figures]]) -> None:
    """Add to `totals`, within the bound on names."""
    for name, figures in more:
        key = name if name in totals or len(totals) < MOST_JOB_NAMES else OTHER_JOBS
        totals[key] = totals[key] + figures if key in totals else figures


def _figures(sums: Iterable[float]) -> Figures:
    others, failures, run_seconds, waits, wait_seconds = sums
    return Figures(int(others + waits), int(failures), run_seconds, int(waits), wait_seconds)


def _entries(path: Path) -> Entries:
    return Entries(path, ENTRY.size, MOST_JOB_NAMES + 1)
