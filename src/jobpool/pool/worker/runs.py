"""The jobs that a worker is running: shown on the scoreboard, counted, and cut short on time."""

import signal
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable
from typing import ClassVar

from jobpool.pool.row import BUCKETS, RECENT_WAITS, Ending, Row, State, Verdict
from jobpool.pool.worker.stop_signal import StopSignal

IDLE, BUSY = int(State.IDLE), int(State.BUSY)

# Not sooner: C code that restarts its wait on a signal (psycopg) would never get to our handler.
ALARM_REPEAT = 0.5


class Interrupt(BaseException):
    """Raised inside a job to end it. Not an Exception, so that `except Exception` lets it by."""

    verdict: ClassVar[Verdict]


class JobTimeout(Interrupt):
    verdict = Verdict.TIMEOUT


class JobAborted(Interrupt):
    verdict = Verdict.ABORT


class Shutdown(Interrupt):
    verdict = Verdict.SHUTDOWN


def interrupt_for(verdict: Verdict, timeout: float) -> Interrupt:
    if verdict is Verdict.TIMEOUT:
        return JobTimeout(f"the job ran past its timeout of {timeout:g} s")
    if verdict is Verdict.ABORT:
        return JobAborted("the job was aborted by signal USR1")
    return Shutdown("the pool is stopping, and the job goes back to its queue")


def throw(interrupt: Interrupt) -> None:
    raise interrupt


class Run:
    """One job in progress."""

    __slots__ = ("cut_short", "deadline", "interrupter", "name", "queue", "started")

    def __init__(self, name: str, queue: str, timeout: float | None) -> None:
        self.name, self.queue = name, queue
        self.started = time.monotonic()
        self.deadline = self.started + timeout if timeout else 0.0
        # The engine sets this while user code runs. It is called once, from a signal handler.
        self.interrupter: Callable[[Interrupt], None] | None = None
        self.cut_short: Interrupt | None = None

    def raise_if_swallowed(self) -> None:
        """A job that has caught its interruption and returned is no more done for that."""
        if self.cut_short:
            raise self.cut_short


class Runs:
    def __init__(self, row: Row, show: Callable[[str], None], on_alarm: Callable[[], None]) -> None:
        self._row, self._show = row, show
        self._on_alarm = lambda _number, _frame: on_alarm()
        self.stop_signal = StopSignal()
        self._running: dict[Run, None] = {}  # oldest first
        self._job: str | None = None  # as the row has it, if that is known
        self._queue, self._queue_code, self._title_second = "", queue_code(""), 0
        # Each lookup of an array in a row makes a new object, which is too slow for every job.
        self._endings, self._recent = row.endings, row.recent_waits
        self._run_counts, self._wait_counts = row.run_counts, row.wait_counts

    def __bool__(self) -> bool:
        return bool(self._running)

    def begin(self, name: str, queue: str, timeout: float | None, waited: float | None) -> Run:
        """`waited` is how long the job lay in its queue, if the engine can tell."""
        run, row = Run(name, queue, timeout), self._row
        self._running[run] = None
        self._publish()
        row.jobs += 1
        if timeout:
            self._set_alarm()
        if waited is not None:
            self._wait_counts[bisect_left(BUCKETS, waited)] += 1
            row.wait_total += waited
            seen = row.waits_seen
            at = 3 * (seen % RECENT_WAITS)
            code = self._queue_code if queue == self._queue else queue_code(queue)
            self._recent[at : at + 3] = code, waited, run.started
            row.waits_seen = seen + 1
        return run

    def end(self, run: Run, ending: Ending) -> None:
        row = self._row
        del self._running[run]
        row.ended = now = time.monotonic()
        self._publish()
        if run.deadline:
            self._set_alarm()
        self._endings[ending] += 1
        self._run_counts[bisect_left(BUCKETS, now - run.started)] += 1
        row.run_total += now - run.started

    def withdraw(self, run: Run) -> None:
        """End a run whose job never began, so that it counts neither as a job nor as an ending."""
        del self._running[run]
        self._row.jobs -= 1
        self._publish()
        self._set_alarm()

    def count(self, ending: Ending) -> None:
        """Count a job that ended without being run."""
        self._endings[ending] += 1

    def excuse_if_stopped(self, run: Run, error: BaseException) -> bool:
        """Treat a job's error as a Shutdown if a stop signal to its subprocesses may be the cause.

        Call it in the process that ran the job. It sets `run.cut_short`, and says whether it did.
        """
        if run.cut_short or not self.stop_signal.explains(error, run.started):
            return False
        run.cut_short = interrupt_for(Verdict.SHUTDOWN, 0)
        return True

    def rename(self, run: Run, name: str) -> None:
        run.name = name
        self._publish()

    def interrupt_due(self) -> None:
        now = time.monotonic()
        for run in list(self._running):
            verdict = self._row.due_verdict(now, run.started, run.deadline)
            if verdict and run.interrupter and not run.cut_short:
                run.cut_short = interrupt_for(verdict, round(run.deadline - run.started, 3))
                if run.deadline:
                    self._set_alarm()
                run.interrupter(run.cut_short)

    def forked(self, pid: int) -> None:
        """The job has a process of its own, which may rename it."""
        self._show(f"Forked {pid} at {int(time.time())}")
        self._job = None

    def title_was_changed(self) -> None:
        self._title_second = 0

    def alarm_in(self, seconds: float) -> None:
        """It repeats, in case it rings before the job can be interrupted. 0 turns it off."""
        if seconds:  # the handler anew, as an earlier job may have used the signal
            signal.signal(signal.SIGALRM, self._on_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds, ALARM_REPEAT)

    def _set_alarm(self) -> None:
        deadlines = [run.deadline for run in self._running if run.deadline and not run.cut_short]
        self.alarm_in(max(min(deadlines) - time.monotonic(), 1e-4) if deadlines else 0)

    def _publish(self) -> None:
        row, running = self._row, self._running
        row.running = count = len(running)
        if not count:
            row.state, row.deadline = IDLE, 0.0
            return
        oldest = next(iter(running))
        row.started = oldest.started
        if count == 1:
            row.deadline = oldest.deadline
        else:
            row.deadline = min((run.deadline for run in running if run.deadline), default=0.0)
        if oldest.name != self._job or oldest.queue != self._queue:
            self._job, self._queue, self._title_second = oldest.name, oldest.queue, 0
            self._queue_code = queue_code(oldest.queue)
            row.set_text("job", oldest.name)
            row.set_text("queue", oldest.queue)
        if int(oldest.started) != self._title_second:
            self._title_second = int(oldest.started)
            since = int(time.time() - (time.monotonic() - oldest.started))
            self._show(f"Processing {oldest.queue} since {since} [{oldest.name}]")
        row.state = BUSY


def queue_code(queue: str) -> int:
    return zlib.crc32(queue.encode(errors="replace"))
