"""Keeping apart the jobs that have died twice, to tell which of them kills a whole pool.

When one job has the pool killed, as for its memory, all that ran go back together, and would run
and die together until all had failed. So a pool runs only one such job at a time.
"""

import contextlib
from collections.abc import Iterator

from jobpool.pool.locks import LockFile
from jobpool.pool.run_dir import RunDir

LOCK = 0


@contextlib.contextmanager
def quarantine(run_dir: RunDir) -> Iterator[bool]:
    """Hold the pool's one place for such a job. Yields False if another worker has it."""
    try:
        locks = LockFile(run_dir.path / "quarantine.lock")
    except OSError:  # trouble with the run directory must not cost the job its last delivery
        yield True
    else:
        with contextlib.closing(locks):
            yield locks.take(LOCK)
