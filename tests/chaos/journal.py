"""The jobs' own record of their runs: a file, so that it owes nothing to Redis."""

import struct
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

# A record's size divides a page's, so no kill can tear one.
RECORD = struct.Struct("<8s12s I I I I I ddd")


class Sign(IntEnum):
    ALIVE = 0
    FINISHED = 1
    INTERRUPTED = 2


class Worker(NamedTuple):
    pool: str
    group: str
    pid: int
    born: float


@dataclass
class Run:
    number: int
    worker: Worker
    pid: int  # the worker's, but for fork_per_job
    claim: int  # equal for the jobs of one batch
    started: float
    last_seen: float
    sign: Sign


def pack(run):
    pool, group, worker_pid, born = run.worker
    numbers = (worker_pid, run.pid, run.number, run.claim, run.sign)
    return RECORD.pack(pool.encode(), group.encode(), *numbers, born, run.started, run.last_seen)


def read(path):
    """Each run as its last record shows it, in order of starting."""
    runs = {}
    for pool, group, *fields in RECORD.iter_unpack(path.read_bytes()):
        worker_pid, pid, number, claim, sign, born, started, at = fields
        worker = Worker(pool.rstrip(b"\0").decode(), group.rstrip(b"\0").decode(), worker_pid, born)
        runs[pid, started] = Run(number, worker, pid, claim, started, at, Sign(sign))
    return sorted(runs.values(), key=lambda run: run.started)
