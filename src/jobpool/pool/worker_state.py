"""A worker's state, as its row on the scoreboard: what it is told, what it does, how it ended.

Times are `time.monotonic()`, which all processes of a host share; 0 means "none".
"""

import ctypes
import math
import signal
import time
from ctypes import c_bool, c_char, c_double, c_int, c_int64
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Self

from jobpool.config import GroupSettings

# Upper bounds of the histograms, in seconds. One more bucket takes the rest.
BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0)
RECENT_WAITS = 64
SCRATCH_WORDS = 1024
GRACE = 5.0  # between an interruption and the kill


class State(IntEnum):
    """What a worker is doing."""

    STARTING = 0
    STANDBY = 1  # ready, and waiting for the word to go or for a slot
    IDLE = 2
    BUSY = 3
    PAUSED = 4
    LEAVING = 5


class Trouble(IntEnum):
    """Why a worker is not ready."""

    NONE = 0
    FAILED = 1
    STORE_UNAVAILABLE = 2
    STORE_UNUSABLE = 3


class StopReason(IntEnum):
    """Why a job is interrupted."""

    NONE = 0
    TIMEOUT = 1
    ABORT = 2
    SHUTDOWN = 3
    CANCELLATION = 4


class Ending(IntEnum):
    """How a job ended, as an index into the counts."""

    SUCCEEDED = 0
    FAILED = 1
    RETRIED = 2
    INTERRUPTED = 3


class Row(ctypes.Structure):
    """One worker in shared memory. Other releases map the same file, so the layout is fixed."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...

    index: int
    stop_by: float
    _fields_ = (
        # A row serves one group for good, and these add up over all its workers.
        ("group", c_char * 1024),
        ("endings", c_int64 * len(Ending)),
        ("run_counts", c_int64 * (len(BUCKETS) + 1)),
        ("wait_counts", c_int64 * (len(BUCKETS) + 1)),
        ("run_total", c_double),
        ("wait_total", c_double),
        ("waits_seen", c_int64),
        ("recent_waits", c_double * (3 * RECENT_WAITS)),  # a ring of (CRC-32 of queue, wait, when)
        # From here on, all is cleared for each new worker. The manager says who it is:
        ("used", c_int64),
        ("token", c_char * 16),
        ("engine", c_char * 256),
        ("host", c_char * 256),
        ("generation", c_int64),
        ("manager", c_int),
        ("session", c_int),
        ("pid", c_int),
        ("leads_group", c_bool),
        ("born", c_double),
        ("shutdown_timeout", c_double),
        # Its orders, which it reads between jobs and when woken:
        ("go", c_bool),
        ("paused", c_bool),
        ("stop", c_bool),
        ("reopen_logs", c_bool),
        ("ceiling", c_int),
        ("stop_by", c_double),
        ("abort_at", c_double),
        # What it says of itself. With several jobs: the oldest, and the first deadline.
        ("state", c_int),
        ("trouble", c_int),
        ("cause", c_char * 3072),
        ("over_memory", c_bool),
        ("ready_at", c_double),
        ("running", c_int),
        ("jobs", c_int64),
        ("job", c_char * 256),
        ("queue", c_char * 256),
        ("started", c_double),
        ("deadline", c_double),
        ("ended", c_double),
        ("drained_at", c_double),
        ("scratch", c_int64 * SCRATCH_WORDS),  # the engine's, for whoever settles after it
        # How it ended:
        ("stop_reason", c_int),
        ("stop_reason_for", c_double),
        ("found_dead_at", c_double),
        ("reaped", c_bool),
        ("status", c_int),
    )

    def text(self, field: str) -> str:
        return str(getattr(self, field), errors="ignore")

    def set_text(self, field: str, text: str) -> None:
        room = getattr(Row, field).size - 1
        setattr(self, field, text.encode(errors="backslashreplace")[:room])

    def dismiss(self, within: float | None = None) -> None:
        """Take no further job; and after `within` seconds, give up the running one."""
        self.stop = True
        if within is not None and within < math.inf:
            self.give_up_within(within)

    @property
    def cleanup_timeout(self) -> float:
        """The bound on a stopping worker's hooks and its wait for the store; never endless."""
        timeout: float = self.shutdown_timeout
        return timeout if timeout < math.inf else GroupSettings.shutdown_timeout

    def give_up_within(self, seconds: float) -> None:
        self.stop_by = min(self.stop_by or float("inf"), time.monotonic() + seconds)

    def due_stop_reason(self, now: float, started: float, deadline: float) -> StopReason:
        """What has come due by `now` for a job with this start and deadline."""
        if 0 < deadline <= now:
            return StopReason.TIMEOUT
        if started <= self.abort_at <= now:
            return StopReason.ABORT
        return StopReason.SHUTDOWN if 0 < self.stop_by <= now else StopReason.NONE

    @property
    def killed_for(self) -> StopReason:
        """Why the dead worker's job was interrupted. NONE if the worker simply died under it."""
        if self.stop_reason and self.stop_reason_for != self.started:
            return StopReason.SHUTDOWN  # the kill hit the next job, which is not to blame
        return StopReason(self.stop_reason)

    @property
    def how_it_died(self) -> str:
        return describe_exit(self.status) if self.reaped else "vanished with its manager"


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in list(signal.Signals) else "a signal"
    return f"was killed by {name} (signal {-status})"


# Each of these words of the row's scratch, and the next, is used by no engine.
CANCELLATION_WORD, ACTIVITY_WORD = 4, 6


class Cancellation(ctypes.Structure):
    """The housekeeper's order to end one job of a worker's."""

    _fields_ = (
        ("ticket", c_int64),
        ("overdue_for", c_double),  # the row's `started`, once the job has had its time to end
    )

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls.from_buffer(row, Row.scratch.offset + 8 * CANCELLATION_WORD)


class Activity(ctypes.Structure):
    """More about a worker's running jobs, in two words of its scratch. The counts wrap around."""

    _fields_ = (
        ("room_at", ctypes.c_uint32),  # the row's `jobs` when it last had room for one more
        ("rounds", ctypes.c_uint32),  # how often it has set out to fill that room
        ("awaited_queue", ctypes.c_uint32),  # the code of the queue waited on last
        ("waiting", ctypes.c_uint16),  # running jobs that wait for another job's result
        ("results", ctypes.c_uint16),  # results that they have got
    )

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls.from_buffer(row, Row.scratch.offset + 8 * ACTIVITY_WORD)


def has_room(row: Row) -> bool:
    """Whether a busy worker would start another job beside those that it runs."""
    return bool(row.running and Activity.of(row).room_at == row.jobs % 2**32)


def waits_for_results(row: Row) -> bool:
    """Whether every job that the worker runs is waiting for another job's result."""
    return bool(0 < row.running <= Activity.of(row).waiting)


def progress_of(row: Row) -> tuple[int, int, int]:
    """A value that changes when a job starts, ends or gets a result."""
    return row.jobs, row.running, Activity.of(row).results
