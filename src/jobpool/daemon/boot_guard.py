"""While the app imports there is no loop to take signals, and the import may never return."""

import contextlib
import faulthandler
import signal
import traceback
from collections.abc import Iterator
from types import FrameType

from jobpool.pool.control import Refused
from jobpool.pool.processes import SIGNALS, STOP_SIGNALS

LAST_RESORT = 2.0


class Stopped(BaseException):
    """A stop signal came before the pool was ready."""


class _TooSlow(BaseException):
    pass


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Leaves the signals blocked, for the manager's loop to take up."""
    stopped = False

    def on_signal(number: int, _frame: object) -> None:
        nonlocal stopped
        if number in STOP_SIGNALS:
            stopped = True
            raise Stopped

    for number in SIGNALS:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    if stopped:  # and a bare `except:` in the app swallowed it
        raise Stopped


@contextlib.contextmanager
def within(boot_timeout: float) -> Iterator[None]:
    def on_alarm(_number: int, frame: FrameType | None) -> None:
        raise _TooSlow("".join(traceback.format_stack(frame, limit=3)))

    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, boot_timeout)
    faulthandler.dump_traceback_later(boot_timeout + LAST_RESORT, exit=True, file=2)  # in C code
    try:
        yield
    except _TooSlow as where:
        problem = f"the app did not load within boot_timeout ({boot_timeout:g} s)"
        raise Refused(f"{problem}; it was at:\n{where}".rstrip()) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()
