"""What the jobs did, in files that every process of a trial maps.

Each job has a number and writes only to its own cells. That takes no lock, no system call and
nothing from Redis, and it shows a lost or repeated job as well as the pace.
"""

import mmap
import os
from pathlib import Path

CAPACITY = 2_000_000
DIRECTORY = Path(os.environ["BENCH_DIRECTORY"])
GATE = DIRECTORY / "gate"  # closed while the trial has it locked


def _column(name: str, size: int) -> mmap.mmap:
    with open(DIRECTORY / f"{name}.column", "a+b") as file:
        file.truncate(size)
        return mmap.mmap(file.fileno(), size)


# Times are from time.monotonic(), which all processes on a host share.
started = memoryview(_column("started", 8 * CAPACITY)).cast("d")
ended = memoryview(_column("ended", 8 * CAPACITY)).cast("d")
pid = memoryview(_column("pid", 4 * CAPACITY)).cast("i")
attempts = _column("attempts", CAPACITY)
completions = _column("completions", CAPACITY)

_issued = 0


def issue(count: int) -> range:
    """Numbers for `count` new jobs."""
    global _issued
    _issued += count
    if _issued > CAPACITY:
        raise OverflowError(f"a trial can send at most {CAPACITY:,} jobs")
    return range(_issued - count, _issued)


def issued() -> int:
    """How many numbers are in use, which is also the next one."""
    return _issued


def all_done(numbers: range) -> bool:
    return completions.find(b"\0", numbers.start, numbers.stop) < 0
