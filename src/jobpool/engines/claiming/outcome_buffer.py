"""Outcomes that wait for the end of their prefetch, in a file that outlives their worker.

A mark tells only that a job has succeeded. With its result or retry here, the housekeeper can
settle any finished job when a later one turns out long, or kills the worker.
"""

import contextlib
import mmap
from functools import cached_property

import msgspec

from jobpool.pool.engine import WorkerIdentity
from jobpool.queue.claims import Outcome

SIZE = 128 * 1024

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder(Outcome).decode


class OutcomeBuffer:
    """The file as its worker writes it, a line for each outcome. It is made when first needed."""

    def __init__(self, worker: WorkerIdentity) -> None:
        self._path, self._end = worker.scratch_file, 0

    @cached_property
    def _map(self) -> mmap.mmap | bytearray:
        """Written out first, since on a full disk a new page of a map is a SIGBUS."""
        with contextlib.suppress(OSError), self._path.open("w+b", buffering=0) as file:
            if file.write(bytes(SIZE)) == SIZE:
                return mmap.mmap(file.fileno(), SIZE)
        return bytearray()

    def add(self, outcome: Outcome) -> bool:
        """False if there is no room."""
        if len(outcome.data) + len(outcome.result) > SIZE:
            return False
        line = _encode(outcome) + b"\n"
        start, end = self._end, self._end + len(line)
        if end > len(self._map):
            return False
        self._map[start:end], self._end = line, end
        return True

    def clear(self) -> None:
        """Redis has them all."""
        self._end = 0


def read_buffered(worker: WorkerIdentity) -> dict[int, Outcome]:
    """By ticket. Trust only those whose mark, read before this, says that they are here.

    What follows them is left from earlier prefetches, or half written.
    """
    found: dict[int, Outcome] = {}
    with contextlib.suppress(OSError, ValueError):
        for line in worker.scratch_file.read_bytes().splitlines():
            outcome = _decode(line)
            found.setdefault(outcome.ticket, outcome)
    return found
