"""The jobs that a worker is running: shown on the scoreboard, counted, and cut short on time."""

import signal
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable
from typing import ClassVar

from jobpool.pool.worker.stop_signal import StopSignal
from jobpool.pool.worker_state import BUCKETS, RECENT_WAITS, Ending, Row, State, StopReason

IDLE, BUSY = int(State.IDLE), int(State.BUSY)

# Not sooner: C code that restarts its wait on a signal (psycopg) would never get to our handler.
ALARM_REPEAT = 0.5


class Interrupt(BaseException):
    """Raised inside a job to end it. Not an Exception, so that `except Exception` lets it by."""

    stop_reason: ClassVar[StopReason]


class JobTimeout(Interrupt):
    stop_reason = StopReason.TIMEOUT


class JobAborted(Interrupt):
    stop_reason = StopReason.ABORT


class Shutdown(Interrupt):
    stop_reason = StopReason.SHUTDOWN


def interrupt_for(stop_reason: StopReason, timeout: float) -> Interrupt:
    if stop_reason is StopReason.TIMEOUT:
        return JobTimeout(f"the job ran past its timeout of {timeout:g} s")
    if stop_reason is StopReason.ABORT:
        return JobAborted("the job was aborted by signal USR1")
    return Shutdown("the pool is stopping, and the job goes back to its queue")


def throw(interrupt: Interrupt) -> None:
    raise interrupt


class Attempt:
    """One job in progress."""

    __slots__ = ("deadline", "interrupt", "name", "on_interrupt", "queue", "started")

    def __init__(self, name: str, queue: str, timeout: float | None) -> None:
        self.name, self.queue = name, queue
        self.started = time.monotonic()
        self.deadline = self.started + timeout if timeout else 0.0
        # The engine sets this while user code runs. It is called once, from a signal handler.
        self.on_interrupt: Callable[[Interrupt], None] | None = None
        self.interrupt: Interrupt | None = None

    def raise_if_swallowed(self) -> None:
        """A job that has caught its interruption and returned is no more done for that."""
        if self.interrupt:
            raise self.interrupt


class RunningJobs:
    def __init__(self, row: Row, show: Callable[[str], None], on_alarm: Callable[[], None]) -> None:
        self._row, self._show = row, show
        self._on_alarm = lambda _number, _frame: on_alarm()
        self.stop_signal = StopSignal()
        self._running: dict[Attempt, None] = {}  # oldest first
        self._job: str | None = None  # as the row has it, if that is known
        self._queue, self._queue_code, self._title_second = "", queue_code(""), 0
        # Each lookup of an array in a row makes a new object, which is too slow for every job.
        self._endings, self._recent = row.endings, row.recent_waits
        self._run_counts, self._wait_counts = row.run_counts, row.wait_counts

    def __bool__(self) -> bool:
        return bool(self._running)

    def begin(self, name: str, queue: str, timeout: float | None, waited: float | None) -> Attempt:
        """`waited` is how long the job lay in its queue, if the engine can tell."""
        attempt, row = Attempt(name, queue, timeout), self._row
        self._running[attempt] = None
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
            self._recent[at : at + 3] = code, waited, attempt.started
            row.waits_seen = seen + 1
        return attempt

    def end(self, attempt: Attempt, ending: Ending) -> None:
        row = self._row
        del self._running[attempt]
        row.ended = now = time.monotonic()
        self._publish()
        if attempt.deadline:
            self._set_alarm()
        self._endings[ending] += 1
        self._run_counts[bisect_left(BUCKETS, now - attempt.started)] += 1
        row.run_total += now - attempt.started

    def withdraw(self, attempt: Attempt) -> None:
        """End a run whose job never began, so that it counts neither as a job nor as an ending."""
        del self._running[attempt]
        self._row.jobs -= 1
        self._publish()
        self._set_alarm()

    def count(self, ending: Ending) -> None:
        """Count a job that ended without being run."""
        self._endings[ending] += 1

    def excuse_if_stopped(self, attempt: Attempt, error: BaseException) -> bool:
        """Treat a job's error as a Shutdown if a stop signal to its subprocesses may be the cause.

        Call it in the process that ran the job. It sets `run.interrupt`, and says whether it did.
        """
        if attempt.interrupt or not self.stop_signal.explains(error, attempt.started):
            return False
        attempt.interrupt = interrupt_for(StopReason.SHUTDOWN, 0)
        return True

    def rename(self, attempt: Attempt, name: str) -> None:
        attempt.name = name
        self._publish()

    def interrupt_due(self) -> None:
        now = time.monotonic()
        for attempt in list(self._running):
            stop_reason = self._row.due_stop_reason(now, attempt.started, attempt.deadline)
            if stop_reason and attempt.on_interrupt and not attempt.interrupt:
                attempt.interrupt = interrupt_for(
                    stop_reason, round(attempt.deadline - attempt.started, 3)
                )
                if attempt.deadline:
                    self._set_alarm()
                attempt.on_interrupt(attempt.interrupt)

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
        deadlines = [
            attempt.deadline
            for attempt in self._running
            if attempt.deadline and not attempt.interrupt
        ]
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
            row.deadline = min(
                (attempt.deadline for attempt in running if attempt.deadline), default=0.0
            )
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
