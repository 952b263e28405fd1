"""Telling Sentry, OpenTelemetry and `logging` of jobs and failures, for every engine."""

import contextlib
import mmap
import os
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Protocol

from jobpool.integrations import logging, opentelemetry, sentry
from jobpool.integrations.observed_job import ObservedJob, observed
from jobpool.pool import output
from jobpool.pool.log import log
from jobpool.queue.failure import Failure

FLUSH_TIMEOUT = 3.0
# After a flush that timed out. With a process for each job, every job would wait out a long one.
SHORT_FLUSH_TIMEOUT, SHORT_FOR = 0.25, 30.0
MOST_WAITING_REPORTS = 1000


class Observer(Protocol):
    """The module for a library that wants to see each job."""

    def is_set_up(self) -> bool: ...
    def around_job(self, job: ObservedJob) -> AbstractContextManager[None]: ...
    def note_failure(self, error: BaseException, *, final: bool) -> None: ...
    def flush(self, timeout: float) -> None: ...


OBSERVERS: tuple[Observer, ...] = (sentry, opentelemetry)
active: list[Observer] = []
_timed_out_at = memoryview(mmap.mmap(-1, 8 * len(OBSERVERS))).cast("d")  # shared with all forks


def start(app_modules: Collection[str]) -> None:
    """Call it in a worker after the app's `after_fork` hooks, which may set any of them up."""
    logging.adopt_unhandled_lines(app_modules)
    _find_active()


@contextlib.contextmanager
def observing(job: ObservedJob) -> Iterator[None]:
    """Surround one attempt, together with the report of its failure."""
    with contextlib.ExitStack() as stack:
        stack.callback(observed.reset, observed.set(job))
        for observer in active:
            with _errors_logged():
                stack.enter_context(observer.around_job(job))
        yield


def failure_line(job: ObservedJob, error: BaseException) -> str:
    return f"{job.name} raised {Failure.of(error).summary}"


def note_failure(job: ObservedJob, error: BaseException, *, final: bool) -> None:
    """Tell all but the log. The attempt has failed, and if `final`, so has the job."""
    was_observed = bool(active and observed.get())
    _find_active()  # a job may have imported the module that sets one up
    with contextlib.nullcontext() if was_observed else observing(job):
        for observer in active:
            with _errors_logged():
                observer.note_failure(error, final=final)


def report_failure(job: ObservedJob, error: BaseException, line: str, *, final: bool) -> None:
    """Tell all. The log comes last, or Sentry might take its line for the event."""
    line = job.with_id(line)
    note_failure(job, error, final=final)
    logging.to_pool(job, error, line, final=final)
    with _errors_logged():
        logging.to_app(job, error, line)


def report_from_housekeeper(
    job: ObservedJob, error: BaseException, line: str, *, final: bool
) -> None:
    """As `report_failure`, without waiting for any of the app's code."""
    line = job.with_id(line)
    logging.to_pool(job, error, line, final=final)

    def report() -> None:
        note_failure(job, error, final=final)
        logging.to_app(job, error, line)

    try:
        _reports().put_nowait(report)
    except queue.Full:
        log.error("the app's logging handlers are stuck, and are not told that %s", line)


def flush() -> None:
    """Before a process ends: send what is buffered, but wait only so long for a dead collector."""
    reported = not _reports.cache_info().currsize or _in_thread(_reports().join)(FLUSH_TIMEOUT)
    now, waits = time.monotonic(), {}
    for index, observer in enumerate(OBSERVERS):
        if observer.is_set_up():
            waits[index] = _in_thread(partial(observer.flush, 2 * FLUSH_TIMEOUT))
    for index, wait in waits.items():
        is_down = 0 < _timed_out_at[index] > now - SHORT_FOR
        deadline = now + (SHORT_FLUSH_TIMEOUT if is_down else FLUSH_TIMEOUT)
        if not wait(deadline - time.monotonic()) and not is_down:
            _timed_out_at[index] = now
            log.warning("a telemetry collector did not answer within %g s", FLUSH_TIMEOUT)
    if not reported:  # a stuck handler holds its lock, for which an orderly exit would wait
        output.stdout.finish()
        os._exit(0)


def _find_active() -> None:
    active[:] = [observer for observer in OBSERVERS if observer.is_set_up()]


@cache
def _reports() -> queue.Queue[Callable[[], None]]:
    """Reports that wait for the one thread that makes them, which the first call starts."""
    reports = queue.Queue[Callable[[], None]](MOST_WAITING_REPORTS)

    def make_reports() -> None:
        while True:
            with _errors_logged():
                reports.get()()
            reports.task_done()

    _in_thread(make_reports)
    return reports


def _in_thread(call: Callable[[], None]) -> Callable[[float], bool]:
    """Start `call`. Returns a function that waits some seconds for it, and says if it ended."""
    ended = threading.Event()

    def run() -> None:
        with _errors_logged():
            call()
        ended.set()

    threading.Thread(target=run, name="jobpool-telemetry", daemon=True).start()
    return ended.wait


@contextlib.contextmanager
def _errors_logged() -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("telemetry failed")
