"""RQ's queues and registries as sources."""

import json
from collections.abc import Sequence

from jobpool.fleet.refs import JobRef, Place, Position
from jobpool.fleet.rq.jobs import LUA, RqJob, moment, read_jobs
from jobpool.fleet.stores import (
    DONE,
    GONE,
    Chunk,
    Entry,
    Failures,
    Gist,
    Source,
    Store,
    Tally,
    in_pages,
)
from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue.scripts import script

READ_QUEUE = script("budget", LUA / "read_queue")
CANCEL_WAITING = script("budget", LUA / "jobs", LUA / "cancel_waiting")
TAKE_REGISTERED = script(LUA / "jobs", LUA / "take_registered")

KEYS = {
    "waiting": "queue",
    "scheduled": "scheduled",
    "running": "wip",
    "failed": "failed",
    "succeeded": "finished",
    "cancelled": "canceled",
}
LETTERS = {"d": DONE, "g": GONE, "l": "it is under a rate limit of RQ's, so use RQ's own tools"}


class RqJobs(Source):
    """The jobs of one state and one queue. Its entries are `RqJob`s."""

    def __init__(self, store: Store, place: Place, length: int | None = None) -> None:
        super().__init__(store, place, length)
        self.queue = place.part
        self.redis_key = f"{self.client.keys.prefix}{KEYS[place.state]}:{place.part}"

    def read(self, start: Position | None, most: int) -> Chunk:
        """A job that has been deleted leaves its id behind, which is passed over."""
        positions = self._positions(start, most + 1)
        jobs = read_jobs(self.client, [position.id for position in positions[:most]])
        entries = [Entry(at, job) for at, job in zip(positions, jobs, strict=False) if job.status]
        return Chunk(entries, next(iter(positions[len(jobs) :]), None))

    def describe(self, entry: Entry) -> JobRow:
        due = entry.position.at if self.place.state == "scheduled" else None
        job: RqJob = entry.data
        return job.row(self.engine, self.place.state, due)

    def key(self, entry: Entry) -> str:
        return entry.position.id

    def detail(self, entry: Entry) -> JobDetail:
        job: RqJob = entry.data
        return job.detail(self.with_ref(self.describe(entry), entry))

    def entry_of(self, job: RqJob) -> Entry:
        """For a job that was found by its id."""
        return Entry(Position(self._position_of(job.id) or 0, id=job.id), job)

    def _position_of(self, id: str) -> int | None:
        rank: int | None = self.client.call("ZRANK", self.redis_key, id)
        return rank

    def _positions(self, start: Position | None, most: int) -> list[Position]:
        """From the last rank down, so that removals meanwhile hide none."""
        top = self.client.call("ZCARD", self.redis_key) - 1
        top = min(top, start.at) if start else top
        members = self.client.call("ZRANGE", self.redis_key, max(top - most + 1, 0), top)
        return [Position(top - n, id=self._id(each)) for n, each in enumerate(reversed(members))]

    def _id(self, member: bytes) -> str:
        return member.decode(errors="backslashreplace")

    def _take(self, action: str, ids: Sequence[str], to: str | None = None) -> list[str]:
        head = KEYS[self.place.state], self.queue, action, to or self.queue
        return in_pages(
            lambda *page: self.client.run(TAKE_REGISTERED, *head, *page),
            ids,
            lambda id: [id],
            LETTERS,
        )


class Waiting(RqJobs):
    """A queue, the next job first. A position is an index and the id that was there."""

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return in_pages(
            lambda *page: self.client.run(CANCEL_WAITING, self.queue, *page),
            refs,
            lambda ref: (ref.position.at, ref.key),
            LETTERS,
        )

    def _position_of(self, id: str) -> int:
        """At most: finding it would take a search."""
        return int(self.client.call("LLEN", self.redis_key))

    def _positions(self, start: Position | None, most: int) -> list[Position]:
        index, _, id = start or Position(0)
        first, ids = self.client.run(READ_QUEUE, self.queue, index, id, most)
        return [Position(n, id=self._id(each)) for n, each in enumerate(ids, first)]


class Scheduled(RqJobs):
    """The next first. A position is a due time, and a place among its jobs."""

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return self._take("cancel", [ref.key for ref in refs])

    def run_now(self, refs: Sequence[JobRef]) -> list[str]:
        return self._take("enqueue", [ref.key for ref in refs])

    def _position_of(self, id: str) -> int:
        return int(float(self.client.call("ZSCORE", self.redis_key, id) or 0))

    def _positions(self, start: Position | None, most: int) -> list[Position]:
        due, skip, _ = start or Position(0)
        page = "WITHSCORES", "LIMIT", skip, most
        flat = self.client.call("ZRANGEBYSCORE", self.redis_key, due, "(inf", *page)
        positions = []
        for member, score in zip(flat[::2], flat[1::2], strict=True):
            if int(float(score)) != due:
                due, skip = int(float(score)), 0
            positions.append(Position(due, skip, self._id(member)))
            skip += 1
        return positions


class Running(RqJobs):
    """The jobs that RQ has started."""

    def cancel(self, refs: Sequence[JobRef]) -> list[str]:
        return [self._stop(ref.key) for ref in refs]

    def _stop(self, id: str) -> str:
        [job] = read_jobs(self.client, [id])
        if job.state != "running" or not job.worker_name:
            return GONE
        channel = f"{self.client.keys.prefix}pubsub:{job.worker_name.decode()}"
        heard = self.client.call(
            "PUBLISH", channel, json.dumps({"command": "stop-job", "job_id": id})
        )
        return DONE if heard else "its worker does not listen"

    def _id(self, member: bytes) -> str:
        """Since RQ 2, the id of the execution follows."""
        text = super()._id(member)
        return text.rpartition(":")[0] or text


class Failed(RqJobs, Failures):
    """RQ orders them by their expiry, which jobs may set each for itself."""

    in_time_order = False

    def gist(self, entry: Entry) -> Gist:
        job: RqJob = entry.data
        return Gist(job.name, job.failure()[0], self.queue, moment(job.ended_at))

    def retry(self, entries: Sequence[Entry], to: str | None) -> Tally:
        oldest_first = sorted(entry.position for entry in entries)
        return Tally(self._take("enqueue", [position.id for position in oldest_first], to))

    def delete(self, entries: Sequence[Entry]) -> Tally:
        return Tally(self._take("delete", [entry.position.id for entry in entries]))
