"""Finding and ending the processes that a job has started."""

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterable

import psutil

from jobpool.pool.worker_state import Row

CLOCK_TICK = 0.02  # the kernel's grain for a process's start time, with room to spare


def of_job(row: Row, started: float) -> list[psutil.Process]:
    """Of a living worker's job. Older helpers, such as a process pool, are not among them."""
    found, since = [], _as_creation_time(started) - CLOCK_TICK
    with contextlib.suppress(psutil.Error):
        # One may have left the process group, and another have lost its parent.
        in_group = members(row.pid) if row.leads_group else ()
        for process in {*psutil.Process(row.pid).children(recursive=True), *in_group}:
            with contextlib.suppress(psutil.Error):
                if process.pid not in (row.pid, os.getpid()) and process.create_time() >= since:
                    found.append(process)
    return found


def _as_creation_time(moment: float) -> float:
    """On Linux, psutil counts from a boot time that is rounded to the second."""
    if sys.platform == "linux":
        now = psutil.boot_time() + time.clock_gettime(time.CLOCK_BOOTTIME)
    else:
        now = time.time()
    return now - (time.monotonic() - moment)


def members(group: int) -> Iterable[psutil.Process]:
    """The living processes of a process group."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group:
                process = psutil.Process(pid)
                if process.status() != psutil.STATUS_ZOMBIE:
                    yield process


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()


def kill_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
