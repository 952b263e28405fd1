"""Ending the processes that jobs have left running, when their parent is about to exit."""

import contextlib
import os
import sys
import time
from collections.abc import Iterable

import psutil

from jobpool.pool.processes import kill_all

GRACE = 1.0
FOLDER_PRIORITY = -100  # of the finalizer for multiprocessing's temporary folder


def end_all(adopted: Iterable[psutil.Process]) -> None:
    """TERM, and then KILL, a worker's descendants and those that its jobs' processes have left."""
    _finalize_multiprocessing()
    processes = {*adopted, *_descendants()}
    # multiprocessing's tracker goes last and by itself, to remove shared memory.
    module = sys.modules.get("multiprocessing.resource_tracker")
    tracker = module._resource_tracker if module else None
    trackers = {process for process in processes if tracker and process.pid == tracker._pid}
    processes -= trackers
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.terminate()
    _await_end(processes)
    kill_all(processes)
    if tracker and trackers:
        os.close(tracker._fd)
        tracker._fd = None
        _await_end(trackers)
    _remove_temporary_folder()


def end_process_pools() -> None:
    """In a job's own process: kill multiprocessing's children, which would wait for ever."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and (pids := {child.pid for child in multiprocessing.active_children()}):
        _finalize_multiprocessing()
        kill_all(process for process in _descendants() if process.pid in pids)  # not the worker's
    _remove_temporary_folder()


def _finalize_multiprocessing() -> None:
    """Remove semaphores, and end each Pool, which would replace children that are killed."""
    if util := sys.modules.get("multiprocessing.util"):
        util._run_finalizers(0)  # it skips those of other processes


def _remove_temporary_folder() -> None:
    """Run that one of multiprocessing's last finalizers. The others may wait for ever."""
    if util := sys.modules.get("multiprocessing.util"):
        for (priority, _), finalize in util._finalizer_registry.copy().items():
            if priority == FOLDER_PRIORITY:
                with contextlib.suppress(OSError):
                    finalize()


def _descendants() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _await_end(processes: set[psutil.Process]) -> None:
    deadline = time.monotonic() + GRACE
    for process in processes:
        with contextlib.suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)
