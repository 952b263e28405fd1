"""What the pool and the queue both say of a store of jobs: that it fails, and what it holds."""

from collections.abc import Collection
from dataclasses import dataclass, field

MOST_JOB_NAMES = 500  # that have figures of their own
OTHER_JOBS = "(other)"  # stands for all further names


class StoreUnavailable(ConnectionError):
    """The store does not answer or refuses a request, but may do better later."""


class StoreUnusable(StoreUnavailable):
    """The store refuses in a way that waiting will not mend, such as for a wrong password."""


@dataclass
class QueueStats:
    """The state of one queue."""

    name: str
    waiting: int
    oldest: float | None = None  # seconds for which the first job has waited
    lower_bound: bool = False  # it has no timestamp, so `oldest` counts from when it was first seen
    waits: list[float] = field(default_factory=list)  # of jobs with no timestamp: lower bounds
    claimed: int | None = None  # jobs that any pool has ever taken from it, if they are counted
    limited: int = 0  # jobs that a limit holds back, which are not among those `waiting`
    limits: list[str] = field(default_factory=list)  # those that have the most jobs here


@dataclass(frozen=True)
class Pause:
    """A switch in the store that keeps workers from taking jobs."""

    cause: str  # completes "jobs are paused by ..."
    remedy: str  # completes "... lifts that"
    queues: Collection[str] | None = None  # None is all of the engine's

    @property
    def in_words(self) -> str:
        return f"jobs are paused by {self.cause}; {self.remedy} lifts that"

    def holds(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues


@dataclass
class Stats:
    """The state of an engine's queues and of their store."""

    queues: list[QueueStats] = field(default_factory=list)
    delayed: int = 0
    failed: int = 0
    overdue: float = 0  # seconds for which a delayed job has been due, yet not in its queue
    pauses: list[Pause] = field(default_factory=list)
    full: str | None = None  # if the store is at or over its memory limit, a clause that says so
    urls: list[str] = field(default_factory=list)  # of its Redis servers, with their passwords
    namespace: str = ""  # of its keys on those, unless it is the native engine


@dataclass(frozen=True)
class Figures:
    """Sums over attempts that have ended. A failure is one that raised, timed out or crashed."""

    attempts: int = 0
    failures: int = 0
    run_seconds: float = 0
    waits: int = 0  # attempts whose time in the queue is known
    wait_seconds: float = 0

    @property
    def mean_run(self) -> float | None:
        return self.run_seconds / self.attempts if self.attempts else None

    @property
    def mean_wait(self) -> float | None:
        return self.wait_seconds / self.waits if self.waits else None

    def __add__(self, other: "Figures") -> "Figures":
        return Figures(
            self.attempts + other.attempts,
            self.failures + other.failures,
            self.run_seconds + other.run_seconds,
            self.waits + other.waits,
            self.wait_seconds + other.wait_seconds,
        )
