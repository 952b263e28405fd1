"""The jobs' own record of their runs: a file, so that it owes nothing to Redis."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from typing import NamedTuple

# A record's size divides a page's, so no kill can tear one.
RECORD = struct.Struct("<4s16s I I i I B B B B ddd")


class Sign(IntEnum):
    ALIVE = 0
    FINISHED = 1
    INTERRUPTED = 2
    RAISED = 3
    TIMED_OUT = 4
    AT_CHECKPOINT = 5


class Worker(NamedTuple):
    pool: str
    group: str
    pid: int
    born: float


@dataclass(slots=True)
class Run:
    number: int
    worker: Worker
    pid: int  # the worker's, unless the job has a process of its own
    claim: int  # equal for the jobs of one batch
    started: float
    last_seen: float
    sign: Sign
    attempt: int = 1
    cursor: int = 0  # with which it started
    step: int = 0  # that it has reached

    @property
    def failed(self):
        return self.sign in (Sign.RAISED, Sign.TIMED_OUT)


def firing_number(enqueued_at):
    """Numbers a cron job, which has no arguments, by the millisecond in which it was fired."""
    return ~(enqueued_at // 1000 % 2_000_000_000)  # negative, and within a record's 32 bits


def second_of(firing_number):
    return ~firing_number // 1000


def pack(run):
    pool, group, worker_pid, born = run.worker
    numbers = (worker_pid, run.pid, run.number, run.claim, run.sign, run.attempt)
    times = (born, run.started, run.last_seen)
    return RECORD.pack(pool.encode(), group.encode(), *numbers, run.cursor, run.step, *times)


def read(path):
    """Returns each run as its last record shows it, in order of starting."""

    @cache  # one object for all of a worker's runs
    def worker(pool, group, pid, born):
        return Worker(pool.rstrip(b"\0").decode(), group.rstrip(b"\0").decode(), pid, born)

    runs = {}
    for pool, group, worker_pid, pid, number, claim, sign, *counts, born, started, at in _all(path):
        by = worker(pool, group, worker_pid, born)
        runs[pid, started] = Run(number, by, pid, claim, started, at, Sign(sign), *counts)
    return sorted(runs.values(), key=lambda run: run.started)


def _all(path):
    with path.open("rb") as file:
        while chunk := file.read(RECORD.size * 10_000):
            yield from RECORD.iter_unpack(chunk)
