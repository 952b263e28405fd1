"""RQ's keys on one server as a store."""

from collections.abc import Collection
from datetime import UTC, datetime

from jobpool.fleet.refs import Place, Position, QueueRef
from jobpool.fleet.rq.jobs import LUA, moment, read_jobs
from jobpool.fleet.rq.sources import Failed, RqJobs, Running, Scheduled, Waiting
from jobpool.fleet.stores import Backlog, Source, Store, paged
from jobpool.fleet.types import JobDetail
from jobpool.queue.connection import Connection
from jobpool.queue.scripts import script
from jobpool.queue.status import State

BACKLOGS = script("budget", LUA / "backlogs")
CLEAR = script("budget", LUA / "jobs", LUA / "clear")

SOURCES = {"waiting": Waiting, "scheduled": Scheduled, "running": Running, "failed": Failed}


class RqStore(Store):
    """Its client's namespace is RQ's prefix."""

    def backlogs(self, also: Collection[str]) -> list[Backlog]:
        names, now, found = self._queues(also), datetime.now(UTC), []
        replies = self.client.borrow(Connection.run_each, BACKLOGS, paged(names))
        states = (state for reply in replies for state in reply)
        for name, (length, enqueued_at, last) in zip(names, states, strict=True):
            ends = [(name, Position(length, id=last.decode(errors="replace")))] if length else []
            since = moment(enqueued_at)
            oldest = max((now - since).total_seconds(), 0) if since else None
            found.append(Backlog(QueueRef(self.name, name, length, 0, ends), oldest))
        return found

    def sources(self, state: State, also: Collection[str], only: str | None) -> list[Source]:
        names = self._queues(also) if only is None else [only]
        sources = [self.source(Place(self.name, state, name)) for name in names]
        command = "LLEN" if state == "waiting" else "ZCARD"
        requests = [(command, source.redis_key) for source in sources]
        lengths = self.client.borrow(Connection.call_each, requests)
        for source, length in zip(sources, lengths, strict=True):
            source.length = length
        return [source for source in sources if source.length]

    def source(self, place: Place) -> RqJobs:
        return SOURCES.get(place.state, RqJobs)(self, place)

    def own_pause(self) -> str | None:
        is_on = self.client.call("EXISTS", f"{self.client.keys.prefix}suspended")
        return "`rq suspend`" if is_on else None

    def look_up(self, id: str) -> JobDetail | None:
        [job] = read_jobs(self.client, [id])
        if not (job.status and job.origin):
            return None
        source = self.source(Place(self.name, job.state, job.origin.decode()))
        return source.detail(source.entry_of(job))

    def clear(self, ref: QueueRef) -> int:
        left = ref.count
        for name, last in ref.ends:
            while left and (deleted := self.client.run(CLEAR, name, last.id, left)):
                left -= deleted
        return ref.count - left

    def _queues(self, also: Collection[str]) -> list[str]:
        keys = self.client.keys
        listed = self.client.call("SMEMBERS", keys.queues)
        names = (key.decode(errors="backslashreplace").removeprefix(keys.queue) for key in listed)
        return list({*also, *names})
