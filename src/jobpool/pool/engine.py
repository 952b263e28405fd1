"""All that the pool knows of an engine, and of the app."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from jobpool.pool.worker_state import Ending, Row

if TYPE_CHECKING:
    from jobpool.pool.housekeeper.context import Context
    from jobpool.pool.worker.worker import Worker

# One round of work, with the wait that follows it. A thread of the housekeeper repeats it for good.
PeriodicTask = Callable[["Context"], None]


class StoreUnavailable(Exception):
    """The engine's store does not answer, but may later."""


class StoreUnusable(StoreUnavailable):
    """The store answers, and will not do: a wrong password, say."""


@dataclass
class QueueStats:
    name: str
    waiting: int
    oldest: float | None = None  # seconds for which the first job has waited
    lower_bound: bool = False  # it has no timestamp, so `oldest` counts from when it was first seen
    waits: list[float] = field(default_factory=list)  # of jobs with no timestamp: lower bounds
    claimed: int | None = None  # jobs that any pool has ever taken from it, if they are counted


@dataclass(frozen=True)
class Pause:
    """A switch in the store that keeps workers from taking jobs."""

    cause: str  # completes "jobs are paused by ..."
    remedy: str  # completes "... lifts that"
    queues: Collection[str] | None = None  # None is all of the engine's

    def holds(self, queue: str) -> bool:
        return self.queues is None or queue in self.queues


@dataclass
class Stats:
    queues: list[QueueStats] = field(default_factory=list)
    delayed: int = 0
    failed: int = 0
    overdue: float = 0  # seconds for which a delayed job has been due, yet not in its queue
    pauses: list[Pause] = field(default_factory=list)
    full: str | None = None  # if the store is at or over its memory limit, a clause that says so


class Housekeeping:
    """An engine's side in the housekeeper. Any method may raise StoreUnavailable, and is called again.

    `tend` and `settle` share a thread, and get only this engine's rows. Each row has one
    housekeeper, though it may be that of a later generation.
    """

    def heartbeat(self, rows: Sequence[Row]) -> float:
        """Look after living workers. Returns the seconds until it must be called again."""
        return math.inf

    def settle(self, row: Row) -> Sequence[Ending] | None:
        """Deal with a worker that has ended, cleanly or not. Its job's processes are gone.

        Returns how the jobs that it was running ended, for the group's counts. Any that are left
        out count as interrupted.
        """
        return None

    def periodic_tasks(self) -> Sequence[PeriodicTask]:
        return ()

    def figures(self, groups: Sequence[str]) -> Stats:
        """The state of the queues that these groups serve."""
        return Stats()


class Engine:
    """What a worker runs. Made in the manager, before the first fork."""

    def work(self, worker: Worker) -> None:
        """Reach the store, call `worker.ready()`, and run jobs while `worker.proceed()`."""
        raise NotImplementedError

    def housekeeping(self, context: Context) -> Housekeeping:
        return Housekeeping()


@dataclass(frozen=True)
class Application:
    """The user's code, once it is loaded."""

    engines: Mapping[str, Engine]
    hooks: Mapping[str, Sequence[Callable[..., object]]]
    loader: tuple[Callable[[str | None], Any], float] | None  # with its period
    connect_worker: Callable[[Worker], None] = lambda _: None  # called in each worker, first

    def run_hooks(self, name: str, *arguments: object) -> None:
        for hook in self.hooks.get(name, ()):
            hook(*arguments)
