"""Who serves each queue, and why its jobs wait. Pure decisions."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from jobpool.config import QueueList
from jobpool.fleet.stores import Backlog
from jobpool.fleet.types import JobRow, Queue, Why
from jobpool.queue.pauses import EVERYWHERE
from jobpool.queue.pools import GroupInfo, PoolInfo

NOTHING_STARTS = "paused", "unserved"


class Service(NamedTuple):
    """What the pools do for one queue."""

    pools: tuple[str, ...]
    workers: int
    why: Why  # if jobs wait, and neither a pause in Redis nor a limit holds them


class Conditions:
    """The pools and the pauses at one moment, as they bear on the queues of one store."""

    def __init__(
        self, engine: str, pools: Sequence[PoolInfo], paused: Collection[str], switch: str | None
    ) -> None:
        """`switch` is the engine's own pause, if that is on."""
        self._engine, self._paused, self._switch = engine, paused, switch
        self._groups = defaultdict[str, list[tuple[PoolInfo, GroupInfo]]](list)
        for pool in pools:
            for group in pool.groups if pool.serving else ():
                if group.engine == engine:
                    self._groups[group.name].append((pool, group))
        lists = list(map(QueueList.parse, self._groups))
        self._globs = [each for each in lists if each.has_globs]
        self.named = defaultdict[str, list[str]](list)  # the groups that name it outright, by queue
        for each in lists:
            for queue in each.expand(()):
                self.named[queue].append(each.name)
        self._service = cache(self._service_by)  # thousands of queues share a few groups

    def queue(self, backlog: Backlog) -> Queue:
        name, waiting = backlog.ref.queue, backlog.ref.count
        pause, service = self._pause(name), self._service_of(name)
        why = pause or service.why
        if backlog.limited == waiting and why.reason not in NOTHING_STARTS:
            why = Why("limit", "a limit holds them back; see `jobpool limits`")
        return Queue(
            *(name, self._engine, waiting, backlog.oldest, bool(pause)),
            *(service.pools, service.workers, why if waiting else None, str(backlog.ref)),
        )

    def of_job(self, job: JobRow) -> str:
        """Why it waits: for a cause of its own, such as a limit, or for its queue's."""
        why = self._pause(job.queue) or self._service_of(job.queue).why
        if not job.why:
            return why.text
        return f"{job.why}, and {why.text}" if why.reason in NOTHING_STARTS else job.why

    def _pause(self, queue: str) -> Why | None:
        if EVERYWHERE in self._paused:
            return Why("paused", "all queues are paused; `jobpool resume --everywhere` lifts that")
        if queue in self._paused:
            remedy = f"`jobpool resume --queue {shlex.quote(queue)}`"
            return Why("paused", f"the queue is paused; {remedy} lifts that")
        return Why("paused", f"all queues are paused by {self._switch}") if self._switch else None

    def _service_of(self, queue: str) -> Service:
        globs = (each.name for each in self._globs if each.serves(queue))
        return self._service(*dict.fromkeys((*self.named.get(queue, ()), *globs)))

    def _service_by(self, *names: str) -> Service:
        groups = [each for name in names for each in self._groups[name]]
        pools = tuple(dict.fromkeys(f"{pool.host}:{pool.pid}" for pool, _ in groups))
        return Service(pools, sum(group.ready for _, group in groups), _why(groups))


def _why(groups: Sequence[tuple[PoolInfo, GroupInfo]]) -> Why:
    if not groups:
        return Why("unserved", "no running pool serves the queue")
    if not (active := [(pool, group) for pool, group in groups if not pool.paused]):
        return Why("paused", "every pool that serves the queue is paused; see `jobpool resume`")
    ready = sum(group.ready for _, group in active)
    troubles = (pool.problems for pool, group in active if group.busy < group.wanted)
    if problem := next((each for problems in troubles for each in problems), None):
        return Why("stalled", problem)
    if not ready:
        return Why("unserved", "the groups that serve the queue have no worker")
    if sum(group.busy for _, group in active) >= ready:
        return Why(
            "busy", "its one worker is busy" if ready == 1 else f"all {ready} workers are busy"
        )
    return Why("unknown", "workers are free, so jobs should start at once")
