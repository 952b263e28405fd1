"""All of a worker's running jobs. Its row shows the oldest; those beside it have a file."""

import contextlib
import struct
import time
from pathlib import Path
from typing import NamedTuple

from jobpool.pool.entries import Entries, fitted
from jobpool.pool.job_ids import read_id
from jobpool.pool.run_dir import RunDir
from jobpool.pool.worker_state import Row

MOST = 1000
JOB = struct.Struct("dd256p256p")  # start, deadline, name, queue
ID = struct.Struct("256p")
SIZE = JOB.size + ID.size
NO_START = bytes(8)


class ShownJob(NamedTuple):
    """A running job, as another process sees it."""

    started: float
    deadline: float  # 0 if it has none, or it is not known
    name: str
    queue: str
    id: str | None


class Overlapping:
    """The file as its worker writes it. Only a job that begins while another runs is in it."""

    def __init__(self, path: Path) -> None:
        self._entries, self._made = Entries(path, SIZE, MOST), 0
        self._free: list[memoryview] = []

    def show(self, started: float, deadline: float, name: str, queue: str) -> memoryview:
        entry = self._free.pop() if self._free else self._new_entry()
        entry[JOB.size] = 0  # the length of its id
        JOB.pack_into(entry, 0, started, deadline, fitted(name), fitted(queue))
        return entry

    def show_id(self, entry: memoryview, id: str) -> None:
        if len(text := fitted(id)) < 255:  # one that is cut would name another job, or none
            ID.pack_into(entry, JOB.size, text)

    def hide(self, entry: memoryview) -> None:
        entry[:8] = NO_START
        self._free.append(entry)

    def _new_entry(self) -> memoryview:
        if not self._made:
            with contextlib.suppress(OSError):
                self._entries.path.unlink()  # an earlier worker's
        self._made += 1
        return self._entries.open(self._made - 1, bytes(SIZE))


def jobs_of(live: Row, run_dir: RunDir) -> list[ShownJob]:
    """What a worker is running, or was when it died, oldest first."""
    if not live.running:
        return []
    row = Row.from_buffer_copy(live)  # so that the job and its start belong together
    id = read_id(run_dir.job_id(live.index), row)
    jobs = [ShownJob(row.started, 0, row.text("job"), row.text("queue"), id)]
    if row.running > 1:
        entries = Entries(run_dir.overlapping(live.index), SIZE, MOST).read()
        now, beside = time.monotonic(), map(_decode, entries)
        jobs += sorted((job for job in beside if row.started < job.started <= now), key=_start)
    return jobs


def _start(job: ShownJob) -> float:
    return job.started


def _decode(entry: bytes) -> ShownJob:
    started, deadline, *texts = *JOB.unpack_from(entry), *ID.unpack_from(entry, JOB.size)
    name, queue, id = (text.decode(errors="ignore") for text in texts)
    return ShownJob(started, deadline, name, queue, id or None)
