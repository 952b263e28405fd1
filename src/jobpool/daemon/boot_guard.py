"""While the app imports there is no loop to take signals, and the import may never return."""

import contextlib
import faulthandler
import os
import signal
import traceback
from collections.abc import Iterator
from types import FrameType

from jobpool.daemon.detach import Caller
from jobpool.pool.control import Refused
from jobpool.pool.processes import SIGNALS, STOP_SIGNALS

LAST_RESORT = 2.0  # for an import that is stuck in C code, or swallows the alarm


class Stopped(BaseException):
    """A stop signal came before the pool was ready."""


class _TooSlow(BaseException):
    """Raised in the app's import at `boot_timeout`."""


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """Leaves the signals blocked, and those that came pending, for the manager's loop."""
    received: set[int] = set()

    def on_signal(number: int, _frame: object) -> None:
        received.add(number)
        if number == signal.SIGCONT:
            received.discard(signal.SIGUSR2)
        elif number == signal.SIGUSR2:
            received.discard(signal.SIGCONT)
        elif number in STOP_SIGNALS:
            raise Stopped

    for number in SIGNALS:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    if received.intersection(STOP_SIGNALS):  # and a bare `except:` in the app swallowed it
        raise Stopped
    for pending in received:
        signal.raise_signal(pending)


@contextlib.contextmanager
def within(boot_timeout: float, caller: Caller | None) -> Iterator[None]:
    def on_alarm(_number: int, frame: FrameType | None) -> None:
        raise _TooSlow("".join(traceback.format_stack(frame, limit=3)))

    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, boot_timeout)
    try:
        with _noting_crashes(caller) as notes:
            faulthandler.dump_traceback_later(boot_timeout + LAST_RESORT, exit=True, file=notes)
            yield
    except _TooSlow as where:
        problem = f"the app did not load within boot_timeout ({boot_timeout:g} s)"
        raise Refused(f"{problem}; it was at:\n{where}".rstrip()) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def _noting_crashes(caller: Caller | None) -> Iterator[int]:
    """Yields the descriptor on which whoever started the pool will look for a stack."""
    notes = caller.crash_output.descriptor if caller else 2
    if not caller or faulthandler.is_enabled():
        yield notes
        return
    faulthandler.enable(notes)
    try:
        yield notes
    finally:
        # Not `disable`, for the app may have enabled it for itself meanwhile.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), notes, inheritable=False)
