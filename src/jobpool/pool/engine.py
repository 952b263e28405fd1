"""The seam between the pool and its engines.

An engine implements `Engine`, and `Housekeeping` if its store needs any. The pool gives it a
`Worker` in each worker, a `Context` and `WorkerIdentity`s in the housekeeper, and a `Sidecar` in
each process that it asks for besides.
"""

import math
import mmap
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from jobpool.config import Config, Count, GroupSettings, QueueList
from jobpool.pool.run_dir import RunDir
from jobpool.pool.running_jobs import (
    ALARM_REPEAT,
    Attempt,
    Interrupt,
    JobAborted,
    JobCancelled,
    JobTimeout,
    RunningJobs,
    Shutdown,
    throw,
)
from jobpool.pool.spawned_work import SpawnedWork
from jobpool.pool.stack_dump import with_backtrace
from jobpool.pool.worker_state import GRACE, Cancellation, Ending, Row, describe_exit
from jobpool.store import Stats

__all__ = [
    "GRACE",
    "Attempt",
    "Ending",
    "Interrupt",
    "JobAborted",
    "JobCancelled",
    "JobTimeout",
    "Shutdown",
    "SpawnedWork",
    "describe_exit",
    "throw",
    "with_backtrace",
]

T = TypeVar("T")


class Dismissed(BaseException):
    """The worker was told to stop while it waited, and leaves from wherever it is."""


class JobProcessDied(Exception):
    """A job's own process died. The message completes "the process ..."."""


class WorkerDied(Exception):
    """Stands for a worker's death where telemetry needs an exception."""


class JobNotStarted(Exception):
    """No process got as far as the job, which is not to blame. The message gives the cause."""


class WorkerIdentity:
    """Who a worker is, and integers and a file for its engine's own use, which outlive it."""

    def __init__(
        self, row: Row, run_dir: RunDir, wake: Callable[[Row], None] = lambda row: None
    ) -> None:
        self._row, self._wake, self._woken_at = row, wake, 0.0
        self.host, self.group = row.text("host"), row.text("group")
        self.scratch = memoryview(row.scratch).cast("B").cast("q")  # but for 4 to 7, the pool's
        self.scratch_file = run_dir.scratch(row.index)  # an earlier worker's, until it is written

    @property
    def pid(self) -> int:
        return int(self._row.pid)

    @property
    def token(self) -> str:
        """Random, and shared with its manager's other workers. With `pid` it is unique."""
        return self._row.text("token")

    @property
    def running(self) -> tuple[str, str] | None:
        """The name and queue of its oldest running job."""
        return (self._row.text("job"), self._row.text("queue")) if self._row.running else None

    @property
    def running_since(self) -> float:
        """When that began, on the monotonic clock."""
        return float(self._row.started)

    def cancel(self, ticket: int) -> None:
        """Have JobCancelled raised in the attempt with this ticket. Repeat it until that ends."""
        order, now = Cancellation.of(self._row), time.monotonic()
        if order.ticket != ticket or now > self._woken_at + ALARM_REPEAT:
            order.ticket, self._woken_at = ticket, now
            self._wake(self._row)

    def kill_for_cancellation(self) -> None:
        """Have it killed, with no blame for its jobs, unless it has gone on to another by then."""
        Cancellation.of(self._row).overdue_for = self._row.started


@dataclass(frozen=True)
class Death:
    """How a worker ended, and whether the jobs that it was running are to blame."""

    how: str  # completes "the worker ..."
    blameless: bool  # it left in good order, or was killed for a stop or a cancellation
    in_doubt: bool  # other workers died with jobs at the same moment
    killed_for: Interrupt | None  # a timeout or abort that a job did not obey
    backtrace: list[str]  # where it was when it crashed or was killed so, innermost first
    with_manager: bool = False  # which did not live to see it, as when a container is killed

    @property
    def why_killed(self) -> str:
        return f"{self.killed_for}, did not end, and was killed"

    def as_error(self) -> BaseException:
        if self.killed_for:
            return with_backtrace(type(self.killed_for)(self.why_killed), self.backtrace)
        return with_backtrace(WorkerDied(f"the worker {self.how}"), self.backtrace)


class Worker(Protocol):
    """A worker process, as its engine and the app's hooks see it."""

    pid: int
    group: str
    queues: list[str]  # in order, with globs as written
    queue_list: QueueList
    settings: GroupSettings
    recover_after: float
    burst: bool
    may_fork: bool  # for a job
    record: WorkerIdentity
    jobs: RunningJobs
    is_ready: bool
    cause: str  # why it cannot go on, such as a refused command; `status` gives it if jobs stall

    # Orders.

    @property
    def stopping(self) -> bool:
        """Whether to take no further job. A worker whose manager has died takes none."""

    @property
    def paused(self) -> bool:
        """Whether to take no job for now."""

    def may_take(self) -> bool:
        """Whether to take another job now. This also retires a worker that is past its limits."""

    def is_leaving(self) -> bool:
        """Whether it is to stop, or over its memory limit. A job's own process may ask too."""

    def room(self) -> int:
        """How many jobs it may have running at once, as things stand."""

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once, from a signal handler, when this worker is asked to stop."""

    def stop(self) -> None:
        """Give this worker the order of QUIT, from any thread."""

    def abort(self) -> None:
        """Give this worker the order of USR1, from any thread."""

    def take_signals(self) -> None:
        """Install the pool's signal handlers again."""

    # Waiting. An order ends any wait early.

    def connect(self, connect: Callable[[], T]) -> T:
        """Call `connect` until it no longer raises StoreUnavailable."""

    def ready(self) -> None:
        """Say that the store is in reach. Returns once this worker has one of its group's slots."""

    def proceed(self) -> bool:
        """Wait out a pause, and then say whether to take another job."""

    def wait(self, timeout: float, descriptors: Sequence[int] = ()) -> list[int]:
        """Sleep until there is something to read. Returns the readable descriptors."""

    def idle_turn(self, timeout: float = 60) -> AbstractContextManager[bool]:
        """Queue to be the group's one worker that waits on the store. Yields whether it is."""

    def idle_turn_holder(self) -> int | None:
        """The process id of another worker that has that turn."""

    def until_stop_deadline(self) -> Iterator[None]:
        """Yield again and again; once told to stop, for `shutdown_timeout` at most."""

    def drained(self, asked_at: float) -> None:
        """For `--burst`: a claim that began at this monotonic time found nothing."""

    def wake_housekeeper(self) -> None:
        """Have `Housekeeping.heartbeat` called now."""

    def quarantine(self) -> AbstractContextManager[bool]:
        """Take the pool's one place for a job that may kill it all. Yields whether it was free."""

    def shared_memory(self, name: str, size: int) -> mmap.mmap:
        """As `Sidecar.shared_memory`."""

    # A process for each job.

    def forbid_forks(self) -> None:
        """The app would not survive one. A job that needs its own process gets a new worker."""

    def run_forked(self, attempt: Attempt, job: Callable[[], T]) -> T:
        """Call `job` in a process of its own. Raises JobNotStarted or JobProcessDied."""

    def crash_backtrace(self) -> list[str]:
        """Where the job's process was, if it has just crashed."""

    def enter_job_process(self) -> None:
        """Call this first in a job's process that the engine has forked itself."""

    def end_process_pools(self) -> None:
        """Call this there after the job, as nothing could use them any more."""

    def adopt_group(self, group: int) -> None:
        """Have what is left in the process group of a job's process end with this worker."""

    def run_fork_hooks(self) -> None:
        """Call this there before the job: what the hooks opened in the worker looks closed."""


@dataclass(frozen=True)
class ManagerState:
    """What the manager tells the housekeeper and the sidecars."""

    config: Config
    counts: Mapping[str, Count]  # as they stand after the loader and `scale`
    wanted: Mapping[str, int]
    current: bool = False  # this generation is the pool's present one
    leaving: bool = False  # it is stopping or draining
    first_start: bool = False  # it is starting, with no earlier generation to answer meanwhile
    reports_asked: int = 0

    @property
    def serving(self) -> bool:
        """Whether to act for the pool. A release that never takes over must change nothing."""
        return self.current and not self.leaving

    def groups(self, engine: str) -> dict[str, GroupSettings]:
        every = {name: self.config.group(name) for name in self.counts}
        return {name: settings for name, settings in every.items() if settings.engine == engine}


class Context:
    """What the housekeeper's threads know of the pool."""

    def __init__(self, state: ManagerState, pool_id: str, *, burst: bool) -> None:
        self.state, self.burst = state, burst
        self.pool_id = pool_id  # the same through this pool's swaps and restarts
        self._changed = threading.Condition()

    def update(self, state: ManagerState) -> None:
        if state != self.state:
            with self._changed:
                self.state = state
                self._changed.notify_all()

    def wait_for(
        self, test: Callable[[ManagerState], object], timeout: float | None = None
    ) -> None:
        with self._changed:
            self._changed.wait_for(lambda: test(self.state), timeout)


class PeriodicTask(NamedTuple):
    """One round of work and the wait after it, which a thread of the housekeeper repeats."""

    name: str  # completes "... is held up" in the log
    run: Callable[[], None]
    finish: Callable[[], None] | None = None  # called as the housekeeper leaves, with little time


class Housekeeping:
    """An engine's part in the housekeeper. A method that raises is called again.

    `heartbeat` and `recover` share a thread. Their workers may be those of an earlier generation.
    """

    def heartbeat(self, workers: Sequence[WorkerIdentity]) -> float:
        """Vouch for living workers. Returns the seconds until it must be called again."""
        return math.inf

    def recover(self, worker: WorkerIdentity, death: Death) -> Sequence[Ending]:
        """Settle the jobs of a worker that has ended. Returns how those that it ran have ended."""
        return ()

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return ()


class Sidecar(Protocol):
    """A process for an engine's work that calls the app's code, and so may stall or crash.

    It starts with the workers, outlasts reloads, and is started again if it ends. Once the manager
    is leaving it may return for good, and once `ending` is set it must.
    """

    state: ManagerState
    ending: bool  # the last worker has left, or the manager has
    manager: int  # its process id
    generation: int  # random, and shared only with this manager's other children

    def ready(self) -> None:
        """Let the start go on. A swap is refused if a sidecar ends before this call."""

    def wait(self, timeout: float) -> None:
        """Sleep, but no longer than until `state` or `ending` changes."""

    def workers(self, engine: str) -> list[WorkerIdentity]:
        """An engine's living workers, of all generations."""

    def attempts(self) -> dict[str, int]:
        """Those that this generation's workers have ended, by job name."""

    def shared_memory(self, name: str, size: int) -> mmap.mmap:
        """Bytes that all generations' workers and sidecars share. They begin as zeros."""

    def exclusive(self) -> AbstractContextManager[None]:
        """Keep out the same sidecar of other generations. It is for one thread."""


class Engine:
    """What workers run. It is made in the manager, before the first fork."""

    shows_queues = True

    def work(self, worker: Worker) -> None:
        """Connect, call `worker.ready()`, and run jobs while `worker.proceed()`."""
        raise NotImplementedError

    def housekeeping(self, context: Context) -> Housekeeping:
        return Housekeeping()

    def jobs(self) -> Mapping[str, object]:
        """The jobs or tasks that it knows before they run, by name."""
        return {}

    def sidecars(self, *, burst: bool) -> Mapping[str, Callable[[Sidecar], None]]:
        """What is to run in processes of their own, by a name that goes into the title."""
        return {}

    def stats(self, groups: Mapping[str, GroupSettings]) -> Stats:
        """The state of the store that these groups use. It needs no running pool."""
        return Stats()
