"""Quarantine: jobs that may kill the whole pool start apart, so that a death has one suspect.

When one job has the pool killed, all that ran go back together, and would run and die together
until all had failed.

A job holds the lock of the period in which it began, and keeps others out for that period and the
next. So an innocent job that runs for hours delays the others by two periods at most.
"""

import contextlib
import time
from collections.abc import Iterator

from jobpool.pool.locks import LockFile
from jobpool.pool.run_dir import RunDir

PERIOD = 30


@contextlib.contextmanager
def admit(run_dir: RunDir) -> Iterator[bool]:
    """Yield whether a suspect may run now, and if so keep others out."""
    try:
        locks = LockFile(run_dir.quarantine)
    except OSError:  # trouble with the run directory must not cost the job its last delivery
        yield True
    else:
        with contextlib.closing(locks):
            yield not _is_held(locks) and locks.take(_period())


def is_in_use(run_dir: RunDir) -> bool:
    """Whether a suspect is keeping others out. Not for workers: it would drop their lock."""
    try:
        with contextlib.closing(LockFile(run_dir.quarantine, create=False)) as locks:
            return _is_held(locks)
    except OSError:
        return False


def _is_held(locks: LockFile) -> bool:
    return locks.holder(_period() - 1, 2) is not None


def _period() -> int:
    return 1 + int(time.monotonic() // PERIOD)
