"""The jobs that a worker is running: shown on the scoreboard, counted, and interrupted on time."""

import contextlib
import ctypes
import resource
import signal
import sys
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from subprocess import CalledProcessError

import msgspec
import psutil

from jobpool.pool import process_state
from jobpool.pool.job_figures import (
    FAILURES,
    OTHER_ATTEMPTS,
    RUN_SECONDS,
    WAIT_SECONDS,
    WAITS,
    Counters,
)
from jobpool.pool.job_ids import ShownId
from jobpool.pool.log import log
from jobpool.pool.processes import STOP_SIGNALS, kill_all, subprocesses_of
from jobpool.pool.run_dir import RunDir
from jobpool.pool.shown_jobs import Overlapping
from jobpool.pool.spawned_work import SpawnedWork
from jobpool.pool.worker_state import (
    BUCKETS,
    RECENT_WAITS,
    Activity,
    Cancellation,
    Ending,
    Row,
    State,
    StopReason,
)
from jobpool.store import Figures

SIGNAL_LAG = 0.25  # processes are signalled one by one, and the worker may be the last
SHORT_SIGNAL_LAG = 0.1  # if a subprocess has ended, and the job's error does not say how
# As Python reports a death by a stop signal, and as a shell does.
STOPPED = frozenset(status for number in STOP_SIGNALS for status in (-number, 128 + number))
IDLE, BUSY = int(State.IDLE), int(State.BUSY)
FAILING = (Ending.FAILED, Ending.RETRIED)

# Not sooner: C code that restarts its wait on a signal (psycopg) would never get to our handler.
ALARM_REPEAT = 0.5
THREADS_GRACE = 0.5  # for those of an interrupted job, before their worker is replaced
SHARED_GRACE = 0.05  # the same while other jobs wait for the event loop


class Interrupt(BaseException):
    """Raised inside a job to end it. Not an Exception, so that `except Exception` lets it by."""


class JobTimeout(Interrupt):
    """The job has run past its timeout."""


class JobAborted(Interrupt):
    """USR1 has aborted the job."""


class JobCancelled(Interrupt):
    """The job has been cancelled, and will not run again."""


class Shutdown(Interrupt):
    """The pool is stopping, and the job goes back to its queue."""


def interrupt_for(stop_reason: StopReason, timeout: float = 0) -> Interrupt:
    if stop_reason is StopReason.TIMEOUT:
        return JobTimeout(f"the job ran past its timeout of {round(timeout, 3):g} s")
    if stop_reason is StopReason.ABORT:
        return JobAborted("the job was aborted by signal USR1")
    if stop_reason is StopReason.CANCELLATION:
        return JobCancelled("the job was cancelled")
    return Shutdown("the pool is stopping, and the job goes back to its queue")


def throw(interrupt: Interrupt) -> None:
    raise interrupt


class Attempt(msgspec.Struct, eq=False):
    """One job in progress."""

    name: str
    queue: str
    id: str
    ticket: int
    waited: float | None
    started: float
    deadline: float  # 0 if it has none
    entry: memoryview | None = None  # where it is shown, if it began beside another
    # The engine sets this while user code runs. It is called once, from a signal handler.
    on_interrupt: Callable[[Interrupt], None] | None = None
    interrupt: Interrupt | None = None
    work: SpawnedWork | None = None  # made when first needed

    def raise_if_swallowed(self) -> None:
        """A job that has caught its interruption and returned is no more done for that."""
        if self.interrupt:
            raise self.interrupt


class RunningJobs:
    """A worker's attempts in progress. An engine tells it when each begins and ends."""

    def __init__(
        self,
        row: Row,
        run_dir: RunDir,
        max_jobs: int | None,
        show: Callable[[str], None],
        wake: Callable[[], None],
    ) -> None:
        self._row, self.max_jobs, self._show = row, max_jobs or sys.maxsize, show
        self._on_alarm = lambda _number, _frame: wake()
        self._activity, self._cancellation = Activity.of(row), Cancellation.of(row)
        self._show_id = ShownId(run_dir.job_id(row.index), row).show
        self._overlapping = Overlapping(run_dir.overlapping(row.index))
        self._counters = Counters(run_dir.figures(row.generation, row.index))
        self._result_waits: dict[object, Hashable] = {}  # to its job, which may have several
        self.stop_signal_at = 0.0  # the manager sends none: it writes orders
        self._children = resource.getrusage(resource.RUSAGE_CHILDREN)  # as of the last error
        self._running: dict[Attempt, None] = {}  # oldest first
        self._job: str | None = None  # as the row has it, if that is known
        self._queue, self._queue_code, self._title_until = "", queue_code(""), 0.0
        # Each lookup of an array in a row makes a new object, which is too slow for every job.
        self._endings, self._recent = _view(row.endings), row.recent_waits
        self._run_counts, self._wait_counts = _view(row.run_counts), _view(row.wait_counts)

    def __bool__(self) -> bool:
        return bool(self._running)

    @property
    def left(self) -> int:
        """Until `max_jobs`."""
        return int(self.max_jobs - self._row.jobs)

    def may_go_on(self, until: float) -> bool:
        """Cheaply, whether no order has come and the last job had ended by this time."""
        row = self._row
        return not (row.stop or row.paused or row.ended > until)

    def begin(
        self,
        name: str,
        queue: str,
        timeout: float | None,
        waited: float | None,
        id: str,
        ticket: int = -1,
    ) -> Attempt:
        """`waited` is how long the job lay in its queue, if the engine can tell. The id is for
        `status`, and by its ticket, from 1 up, it can be cancelled."""
        row, running, now = self._row, self._running, time.monotonic()
        attempt = Attempt(name, queue, id, ticket, waited, now, now + timeout if timeout else 0.0)
        running[attempt] = None
        if len(running) == 1:
            self._show_oldest(attempt, 1, attempt.deadline)
        else:
            attempt.entry = self._overlapping.show(now, attempt.deadline, name, queue)
            self._overlapping.show_id(attempt.entry, id)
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
            self._recent[at : at + 3] = code, waited, now
            row.waits_seen = seen + 1
        return attempt

    def end(self, attempt: Attempt, ending: Ending, *, is_new: bool = True) -> None:
        """It is not new if it only records an attempt that was counted when its worker died."""
        row = self._row
        if attempt.work and attempt.work.cancelled:
            self._end_work(attempt, attempt.work)
        del self._running[attempt]
        if process_state.changes and not self._running:
            process_state.restore()
        row.ended = now = time.monotonic()
        self._publish()
        if attempt.deadline:
            self._set_alarm()
        if attempt.entry:
            self._overlapping.hide(attempt.entry)
        took = now - attempt.started
        if is_new:  # RQ's job is named in its own process, and so only in the row
            sums = self._counters[attempt.name or row.text("job")]
            sums[RUN_SECONDS] += took
            if ending and ending in FAILING:
                sums[FAILURES] += 1.0
            if attempt.waited is None:
                sums[OTHER_ATTEMPTS] += 1.0
            else:
                sums[WAITS] += 1.0
                sums[WAIT_SECONDS] += attempt.waited
        self._endings[ending] += 1  # after the sums, for it tells the housekeeper to collect them
        self._run_counts[bisect_left(BUCKETS, took)] += 1
        row.run_total += took

    def withdraw(self, attempt: Attempt) -> None:
        """End an attempt whose job never began, so that nothing is counted for it."""
        del self._running[attempt]
        self._row.jobs -= 1
        if attempt.entry:
            self._overlapping.hide(attempt.entry)
        self._publish()
        self._set_alarm()

    def count(self, ending: Ending, name: str = "", *, is_new: bool = True) -> None:
        """Count a job that ended without being run. `is_new` is as for `end`."""
        if is_new:
            self._counters.add(name, Figures(attempts=1, failures=int(ending in FAILING)))
        self._endings[ending] += 1

    def count_crash(self, attempt: Attempt) -> None:
        """Count it as a failure of its name, though it will end as interrupted and run again."""
        self._counters.add(attempt.name, Figures(failures=1))

    def excuse_if_stopped(self, attempt: Attempt, error: BaseException) -> bool:
        """Take a job's error for a Shutdown if a stop signal to every process may be its cause.

        The job's subprocesses die of that at once, though the job itself is given time. Any error
        counts, for programs answer a signal with any status. Call it where the job ran.
        """
        if attempt.interrupt:
            return False
        behind = (error, error.__cause__, error.__context__)
        before, self._children = self._children, resource.getrusage(resource.RUSAGE_CHILDREN)
        lag = SHORT_SIGNAL_LAG if any(self._children) and self._children != before else 0
        if any(isinstance(e, CalledProcessError) and e.returncode in STOPPED for e in behind):
            lag = SIGNAL_LAG
        deadline = time.monotonic() + lag
        while self.stop_signal_at < attempt.started and time.monotonic() < deadline:
            time.sleep(0.005)
        if self.stop_signal_at >= attempt.started and _has_had_subprocesses():
            attempt.interrupt = interrupt_for(StopReason.SHUTDOWN)
        return bool(attempt.interrupt)

    def kill_subprocesses(self, attempt: Attempt) -> None:
        """End what an interrupted job started."""
        if attempt.work:
            attempt.work.cancel()
        kill_all(subprocesses_of(self._row, attempt.started))

    def work_of(self, attempt: Attempt) -> SpawnedWork:
        attempt.work = attempt.work or SpawnedWork(partial(self._is_held_up, attempt))
        return attempt.work

    def work_of_plain_job(self) -> SpawnedWork | None:
        """That of the job which has the main thread to itself, if one has."""
        attempt = next(iter(self._running), None)
        return self.work_of(attempt) if attempt and attempt.on_interrupt is throw else None

    def is_ordered_to_end(self, attempt: Attempt) -> bool:
        """Whether USR1 or TERM's deadline has come for it."""
        return bool(self._row.due_stop_reason(time.monotonic(), attempt.started, 0))

    def enforce_timeout(self, seconds: float) -> None:
        """Have the housekeeper kill the job after a timeout that the engine raises. 0 lifts it."""
        row = self._row
        start = row.started + round(time.monotonic() - row.started)  # whole, for the message
        row.deadline = start + seconds if seconds > 0 else 0

    @contextlib.contextmanager
    def awaiting_result(self, job: Hashable, queue: str) -> Iterator[None]:
        """Show that `job` waits for the result of a job of `queue`, which may be a deadlock."""
        activity, waits, wait = self._activity, self._result_waits, object()
        try:
            waits[wait] = job
            activity.awaited_queue, activity.waiting = queue_code(queue), len({*waits.values()})
            yield
            activity.results += 1
        finally:
            waits.pop(wait, None)
            activity.waiting = len({*waits.values()})

    def result_is_coming(self) -> None:
        """Show that an awaited job runs where this pool cannot see it, so there is no deadlock."""
        self._activity.results += 1

    def rename(self, attempt: Attempt, name: str) -> None:
        attempt.name = name
        self._publish()

    def interrupt_due(self) -> None:
        now = time.monotonic()
        for attempt in list(self._running):
            reason = self._stop_reason(attempt, now, attempt.deadline)
            if reason and attempt.on_interrupt and not attempt.interrupt:
                attempt.interrupt = interrupt_for(reason, attempt.deadline - attempt.started)
                if attempt.deadline:
                    self._set_alarm()
                if attempt.work:  # first, or the job would wait for it all in an executor's `with`
                    attempt.work.cancel()
                attempt.on_interrupt(attempt.interrupt)

    def forked(self, pid: int) -> None:
        """The job has a process of its own, which may rename it."""
        self._show(f"Forked {pid} at {int(time.time())}")
        self._job = None

    def title_was_changed(self) -> None:
        self._title_until = 0.0

    def alarm_in(self, seconds: float) -> None:
        """It repeats, in case it rings before the job can be interrupted. 0 turns it off."""
        if seconds:  # the handler anew, as an earlier job may have used the signal
            signal.signal(signal.SIGALRM, self._on_alarm)
        signal.setitimer(signal.ITIMER_REAL, seconds, ALARM_REPEAT)

    def _is_held_up(self, attempt: Attempt, since: float) -> bool:
        """Whether its interruption is overdue, and was not yet due when a call began."""
        row = self._row
        if attempt.interrupt or attempt not in self._running:
            return False
        deadline = row.deadline if row.running == 1 else attempt.deadline  # see enforce_timeout
        overdue = self._stop_reason(attempt, time.monotonic() - SIGNAL_LAG, deadline)
        return bool(overdue) and not row.due_stop_reason(since, attempt.started, deadline)

    def _stop_reason(self, attempt: Attempt, moment: float, deadline: float) -> StopReason:
        if attempt.ticket == self._cancellation.ticket:
            return StopReason.CANCELLATION
        return self._row.due_stop_reason(moment, attempt.started, deadline)

    def _end_work(self, attempt: Attempt, work: SpawnedWork) -> None:
        """No thread can be killed, but by the end of its process."""
        if not work.ends_within(THREADS_GRACE if len(self._running) == 1 else SHARED_GRACE):
            log.warning("%s has left threads or a process pool, so making way", attempt.name)
            self._row.dismiss()
            work.cancel()  # what they have begun meanwhile

    def _set_alarm(self) -> None:
        deadlines = [a.deadline for a in self._running if a.deadline and not a.interrupt]
        self.alarm_in(max(min(deadlines) - time.monotonic(), 1e-4) if deadlines else 0)

    def _publish(self) -> None:
        if running := self._running:
            deadline = min((a.deadline for a in running if a.deadline), default=0.0)
            self._show_oldest(next(iter(running)), len(running), deadline)
        else:
            row = self._row
            row.running, row.state, row.deadline = 0, IDLE, 0.0

    def _show_oldest(self, oldest: Attempt, running: int, first_deadline: float) -> None:
        row = self._row
        row.running, row.started, row.deadline = running, oldest.started, first_deadline
        self._show_id(oldest.id)
        if oldest.name != self._job or oldest.queue != self._queue:
            self._job, self._queue, self._title_until = oldest.name, oldest.queue, 0.0
            self._queue_code = queue_code(oldest.queue)
            row.set_text("job", oldest.name)
            row.set_text("queue", oldest.queue)
        if oldest.started >= self._title_until:
            self._title_until = int(oldest.started) + 1.0
            since = int(time.time() - (time.monotonic() - oldest.started))
            self._show(f"Processing {oldest.queue} since {since} [{oldest.name}]")
        row.state = BUSY


def queue_code(queue: str) -> int:
    return zlib.crc32(queue.encode(errors="replace"))


def _view(counts: "ctypes.Array[ctypes.c_int64]") -> memoryview:
    """The same integers, in a form that is quicker to add to."""
    return memoryview(counts).cast("B").cast("q")


def _has_had_subprocesses() -> bool:
    return bool(psutil.Process().children() or any(resource.getrusage(resource.RUSAGE_CHILDREN)))
