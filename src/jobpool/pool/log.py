"""The pool's own log, and moving every log to a new file after a rotation."""

import contextlib
import logging
import math
import os
import sys
import time
from collections.abc import Iterator

from jobpool.pool import output


class PoolLogger(logging.Logger):
    """Calls its own handlers only. Sentry patches the inherited method, to run in any caller."""

    def callHandlers(self, record: logging.LogRecord) -> None:
        for handler in self.handlers or filter(None, [logging.lastResort]):
            if record.levelno >= handler.level:
                handler.handle(record)


# Outside logging's registry, where an app's dictConfig() would disable it.
log = PoolLogger("jobpool", logging.INFO)

_redirected: dict[int, str] = {}


def redirect(descriptor: int, path: str) -> None:
    """Append what is written to a standard stream to `path`, from now on and after each HUP."""
    _reopen(descriptor, path)
    _redirected[descriptor] = path


def reopen_logs() -> None:
    """Safe in a signal handler: descriptors change beneath their files, and no lock is taken."""
    files = dict(_redirected)
    for handler in handlers():
        if isinstance(handler, logging.FileHandler) and handler.stream is not None:
            with contextlib.suppress(ValueError):
                files[handler.stream.fileno()] = handler.baseFilename
    for descriptor, path in files.items():
        try:
            _reopen(descriptor, path)
        except OSError as error:
            with contextlib.suppress(OSError):
                output.write_some(
                    2, f"jobpool: still writing to the old {path!a}: {error}\n".encode()
                )


def handlers() -> Iterator[logging.Handler]:
    """Every live handler, also those behind a queue or a buffer, which no logger lists."""
    for reference in list(logging._handlerList):  # type: ignore[attr-defined]
        if handler := reference():
            yield handler


def flush_output(*, wait: bool = True) -> None:
    """Empty all buffers. `wait` is for a slow reader; one that has stopped is never waited for."""
    with output.stdout.catching_flushes(), output.stderr.catching_flushes():
        for stream in (*handlers(), sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
    if wait:
        for stream in output.STREAMS:
            stream.finish()


def _reopen(descriptor: int, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    fresh = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(fresh, descriptor, inheritable=os.get_inheritable(descriptor))
    os.close(fresh)


class Outage:
    """Logs the beginning and the end of a trouble, however often it is met in between."""

    def __init__(self, what: str) -> None:
        self.what = what
        self.cause: str | None = None

    def began(self, cause: object) -> None:
        if self.cause is None:
            log.error("%s is held up and keeps trying: %s", self.what, cause)
        self.cause = str(cause)

    def ended(self) -> None:
        if self.cause is not None:
            log.info("%s works again", self.what)
            self.cause = None


class LogBacklog:
    """The manager's part in `output`: writing its own backlog, and telling of dropped lines."""

    def __init__(self) -> None:
        self._before = self._told = self._total()

    @property
    def dropped(self) -> int:
        """Lines that this generation has dropped."""
        return self._total() - self._before

    def drain(self) -> float:
        """Returns when to be called again."""
        drained = [stream.drain() for stream in output.STREAMS]
        if not all(drained):
            return time.monotonic() + output.POLL
        if output.stdout.flows and (total := self._total()) > self._told:
            log.warning("%d log line(s) could not be written, and were dropped", total - self._told)
            self._told = total
        return math.inf

    def _total(self) -> int:
        return sum(stream.dropped for stream in output.STREAMS)
