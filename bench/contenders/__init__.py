"""One adapter for each job queue: its app, its worker command, and how it enqueues and deploys.

A worker imports the same module as its app. Every contender gets as many worker processes, the
same Redis client with hiredis, no stored results, and no log line for each job. Where no
one configuration of a peer is best at everything, it gets the best one for the measure at hand.
"""

import signal
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    from bench.pool import Pool

Rows = Sequence[tuple[object, ...]]  # the arguments of each job
Aim = Literal["throughput", "pickup"] | None  # where a peer must choose, what to tune it for


class Contender(ABC):
    prefetch = 1  # the most jobs that a worker takes before it has finished its first
    seconds = 1  # for how long a backlog is sent, and then worked off

    def __init__(self, aim: Aim = None) -> None:
        self.aim = aim

    @abstractmethod
    def commands(self, workers: int) -> list[list[str]]:
        """The commands that together run so many worker processes."""

    @abstractmethod
    def send(self, job: str, rows: Rows) -> None:
        """Enqueue one job after the other, each accepted by Redis before the next goes."""

    def send_bulk(self, job: str, rows: Rows) -> None:
        """Enqueue in the fastest way that the library offers."""
        self.send(job, rows)

    def deploy(self, pool: "Pool") -> None:
        """Load new code in the library's own way, which for most is HUP."""
        pool.signal(signal.SIGHUP)


class Entry(NamedTuple):
    title: str
    adapter: str
    distribution: str
    preloads: bool = False  # whether the workers are forked from a process that has the app


LIMIT, RELEASED = "limit", "0.1.0"
CONTENDERS = {
    "jobpool": Entry("jobpool", "jobpool:Jobpool", "jobpool", preloads=True),
    "rq-pool": Entry("RQ pool", "rq:WorkerPool", "rq", preloads=True),
    "rq": Entry("RQ workers", "rq:SeparateWorkers", "rq"),
    "celery": Entry("Celery", "celery:Celery", "celery", preloads=True),
    "dramatiq": Entry("Dramatiq", "dramatiq:Dramatiq", "dramatiq"),
    "huey": Entry("Huey", "huey:Huey", "huey", preloads=True),
    "arq": Entry("arq", "arq:Arq", "arq"),
    "taskiq": Entry("Taskiq", "taskiq:Taskiq", "taskiq"),
    "bullmq": Entry("BullMQ", "bullmq:BullMq", "bullmq"),
    RELEASED: Entry("jobpool 0.1.0", "jobpool:Jobpool", "jobpool"),
    LIMIT: Entry("Limit", "blpop:Blpop", "redis"),
}


def load(name: str, aim: Aim = None) -> Contender:
    contender: Contender = resolve_name(f"{__name__}.{CONTENDERS[name].adapter}")(aim)
    return contender


def own_packages(name: str) -> Path:
    """Where a contender keeps packages that clash with the others': see the Makefile."""
    return Path(sys.prefix, name)


def fast_poll(workers: int) -> float:
    """Seconds between polls for a quick pickup: the pool asks Redis 2,000 times a second."""
    return workers / 2000


def script(name: str) -> str:
    return str(Path(sys.executable).with_name(name))
