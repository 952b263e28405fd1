"""Forking, naming and leaving the pool's processes."""

import atexit
import os
import signal
import traceback
import weakref
from collections.abc import Callable
from typing import NoReturn, Protocol, TypeVar

from setproctitle import setproctitle

from jobpool.pool import output
from jobpool.pool.log import flush_output

INFO = signal.Signals(29)  # SIGINFO on macOS, SIGIO on Linux
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
SIGNALS = (
    *STOP_SIGNALS,
    *(signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT, signal.SIGWINCH, INFO),
)


class Closeable(Protocol):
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
    flush_output(wait=False)  # or the child would write what is buffered a second time
    before = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    try:
        pid = os.fork()
        if pid == 0:
            _run_child(main, own_group)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return pid


def _run_child(main: Callable[[], object], own_group: bool) -> NoReturn:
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
        flush_output()
    finally:
        os._exit(status)


def end_manager(status: int) -> NoReturn:
    """Run the app's `atexit` handlers, but wait for none of the threads that it started."""
    flush_output()  # or logging's own handler would, and wait
    atexit._run_exitfuncs()
    leave(status)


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


def printable(text: str) -> str:
    """Users' text with whatever a terminal would obey, or a line would end at, spelt out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def set_title(role: str, appname: str, doing: str = "") -> None:
    setproctitle(printable(f"{role}[{appname}]: {doing}" if doing else f"{role}[{appname}]"))
