"""What a worker says of its running jobs beyond its row's fields, whose layout is fixed."""

import ctypes
from typing import Self

from jobpool.pool.worker_state import Row

SCRATCH_WORD = 6  # this word of the row's memo and the next, which no engine uses


class Activity(ctypes.Structure):
    """A view of two words of a row's memo. Its counts wrap around."""

    _fields_ = (
        ("room_at", ctypes.c_uint32),  # the row's `jobs` when it last had room for one more
        ("rounds", ctypes.c_uint32),  # how often it has set out to fill that room
        ("awaited_queue", ctypes.c_uint32),  # the code of the queue waited on last
        ("waiting", ctypes.c_uint16),  # running jobs that wait for another job's result
        ("results", ctypes.c_uint16),  # results that they have got
    )

    @classmethod
    def of(cls, row: Row) -> Self:
        return cls.from_buffer(row, Row.scratch.offset + 8 * SCRATCH_WORD)


def has_room(row: Row) -> bool:
    """Whether a busy worker would start another job beside those that it runs."""
    return bool(row.running and Activity.of(row).room_at == row.jobs % 2**32)


def waits_for_results(row: Row) -> bool:
    """Whether every job that the worker runs is waiting for another job's result."""
    return bool(0 < row.running <= Activity.of(row).waiting)


def progress_of(row: Row) -> tuple[int, int, int]:
    """A value that changes when a job starts, ends or gets a result."""
    return row.jobs, row.running, Activity.of(row).results
