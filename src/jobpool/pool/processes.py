"""Forking, naming, finding and ending processes."""

import contextlib
import os
import select
import signal
import sys
import time
import traceback
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn, Protocol, TypeVar

import psutil

from jobpool.pool import fork_safety, output
from jobpool.pool.log import flush_output
from jobpool.pool.titles import setproctitle
from jobpool.pool.worker_state import Row

INFO = signal.Signals(29)  # SIGINFO on macOS, SIGIO on Linux
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
SIGNALS = (
    *STOP_SIGNALS,
    *(signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT, signal.SIGWINCH, INFO),
)

# Both are ignored by default, so they can do no harm to a process that has no handler yet.
WAKE = signal.SIGURG  # "read your row"
DUMP_STACK = signal.SIGWINCH

# What integrations do as a fork ends, in place of their libraries' `atexit` handlers.
BEFORE_EXIT: list[Callable[[], None]] = []


class Closeable(Protocol):
    """A file or a socket."""

    def close(self) -> None: ...


C = TypeVar("C", bound=Closeable)
_private: weakref.WeakSet[Closeable] = weakref.WeakSet()


def private(resource: C) -> C:
    """Have every fork close this, for others read its end as the end of this process."""
    _private.add(resource)
    return resource


def _close_private() -> None:
    while _private:
        _private.pop().close()


os.register_at_fork(after_in_child=_close_private)


def fork(main: Callable[[], object], *, own_group: bool) -> int:
    """Run `main` in a child, whose signals stay blocked until it calls `handle_signals`."""
    with forking():
        pid = os.fork()
        if pid == 0:
            run_child(main, own_group)
    return pid


@contextlib.contextmanager
def forking() -> Iterator[None]:
    """Surround any fork. Signals wait for the child's handlers, as TERM may go to every process."""
    fork_safety.before_fork()
    flush_output(wait=False)  # or the child would write what is buffered a second time
    with signals_blocked():
        yield


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {*SIGNALS, WAKE})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def run_child(main: Callable[[], object], own_group: bool) -> NoReturn:
    """Be a new child of the pool's: call `main`, and exit."""
    status = 1
    try:
        output.stdout.may_use_thread = True
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if own_group:
            os.setpgid(0, 0)
            # A terminal would stop a background group that touches it. Now a read fails instead.
            signal.signal(signal.SIGTTIN, signal.SIG_IGN)
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        main()
        status = 0
    except BaseException:
        output.stderr.write(traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        leave(status)


def leave(status: int) -> NoReturn:
    """End a forked process without running the `atexit` handlers that belong to its parent."""
    try:
        prepare_exit()
    finally:
        os._exit(status)


def prepare_exit() -> None:
    """Send and write what `os._exit` would lose."""
    for finish in BEFORE_EXIT:
        finish()
    flush_output()


def handle_signals(handlers: dict[signal.Signals, Callable[[], object]]) -> None:
    """Ignore the pool's other signals by handling them: SIG_IGN would pass on to subprocesses."""

    def dispatch(number: int, _frame: object) -> None:
        if handler := handlers.get(signal.Signals(number)):
            handler()

    for number in {*SIGNALS, *handlers} - {signal.SIGWINCH}:
        signal.signal(number, dispatch)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {*SIGNALS, *handlers})


def wakeup_pipe() -> int:
    """A descriptor from which the number of each handled signal can be read."""
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    return reader


def readable(descriptors: Iterable[int], timeout: float) -> list[int]:
    """Wait for any of them to have something to read, and return those that have."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return [descriptor for descriptor, _ in poller.poll(timeout * 1000)]


def printable(text: str) -> str:
    """Users' text with whatever a terminal would obey, or a line would end at, spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def set_title(role: str, appname: str, doing: str = "") -> None:
    setproctitle(printable(f"{role}[{appname}]: {doing}" if doing else f"{role}[{appname}]"))


CLOCK_TICK = 0.02  # the kernel's grain for a process's start time, with room to spare


def subprocesses_of(row: Row, started: float) -> list[psutil.Process]:
    """What a living worker's job has started. Older helpers, such as a process pool, are not."""
    found, since = [], _as_creation_time(started) - CLOCK_TICK
    with contextlib.suppress(psutil.Error):
        # One may have left the process group, and another have lost its parent.
        in_group = group_members(row.pid) if row.leads_group else ()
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


def group_members(group: int) -> Iterable[psutil.Process]:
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
