"""The app's `atexit` handlers, which run once, after the last job: they delete what jobs use."""

import atexit
import contextlib
import math
import signal
import time
from collections.abc import Iterable
from typing import NoReturn

import psutil

from jobpool.pool import fork_safety
from jobpool.pool.log import flush_output
from jobpool.pool.processes import BEFORE_EXIT, fork, handle_signals, leave, set_title
from jobpool.pool.worker_state import Row

IDLE_TIMEOUT = 1.0  # for workers without a job to leave
HANDLER_TIMEOUT = 30  # in a fork, where one may wait for a thread that is not there


class _LeftBehind:
    """The workers that a manager did not wait for, as after INT."""

    def __init__(self, appname: str, rows: Iterable[Row]) -> None:
        self.appname, self.busy = appname, False
        self._processes = []
        for row in rows:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._processes.append(psutil.Process(row.pid))
                self.busy |= bool(row.running)

    def wait(self, timeout: float = math.inf) -> bool:
        deadline = time.monotonic() + timeout
        while any(map(_is_alive, self._processes)):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True


_left_behind: list[_LeftBehind] = []


def postpone_exit_handlers(appname: str, rows: Iterable[Row]) -> None:
    """Hold the handlers back until these workers have ended."""
    _left_behind.append(workers := _LeftBehind(appname, rows))
    atexit.register(workers.wait)  # it is called first, also at the end of a script


def run_exit_handlers() -> None:
    """Run the handlers now. If jobs are still running, leave that to a process that waits."""
    for workers in _left_behind:
        if not workers.wait(0 if workers.busy else IDLE_TIMEOUT):
            with contextlib.suppress(OSError):
                fork(lambda: _run_after(workers), own_group=True)  # noqa: B023
                return
    _run_now()


def end_manager(status: int) -> NoReturn:
    """Run the handlers, but wait for none of the threads that the app started."""
    flush_output()  # or logging's own handler would, and wait
    run_exit_handlers()
    leave(status)


def _run_now() -> None:
    atexit._run_exitfuncs()
    BEFORE_EXIT.clear()  # which does for a fork what the handlers have just done


def _run_after(workers: _LeftBehind) -> None:
    set_title("jobpool-atexit", workers.appname)
    handle_signals({})
    fork_safety.after_fork()
    workers.wait()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(HANDLER_TIMEOUT)
    _run_now()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
