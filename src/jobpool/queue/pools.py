"""The pools of a namespace, as each has last published itself."""

import contextlib
from typing import Self

import msgspec
from msgspec import Struct

from jobpool.config import QueueList
from jobpool.queue.client import Client
from jobpool.queue.scripts import script

READ_POOLS = script("budget", "read_pools")


class JobInfo(Struct, frozen=True):
    """A running job."""

    name: str
    queue: str
    id: str | None
    since: float


class WorkerInfo(Struct, frozen=True):
    """A worker. `jobs` are the oldest of the `running` ones."""

    pid: int
    group: str
    state: str
    draining: bool
    memory: int | None
    running: int
    jobs: tuple[JobInfo, ...]


class GroupInfo(Struct, frozen=True):
    """A group. `queues` are as written, with their globs."""

    name: str
    engine: str
    queues: tuple[str, ...]
    wanted: int
    ready: int
    busy: int
    why_jobs_wait: str | None

    def serves(self, queue: str) -> bool:
        return QueueList.parse(self.name).serves(queue)


class StoreInfo(Struct, frozen=True):
    """Where an engine's jobs are. The URL has no password."""

    engine: str
    url: str


class PoolInfo(Struct, frozen=True, kw_only=True):
    """One generation of a pool. During a swap there are two, each with its own workers."""

    id: str
    pool: str  # the same through swaps and restarts
    appname: str
    environment: str | None
    host: str
    pid: int
    release: str
    version: str  # jobpool's
    started: float
    phase: str  # running, stopping, or draining after a swap
    healthy: bool
    problems: tuple[str, ...]
    paused: bool
    memory: int | None
    stores: tuple[StoreInfo, ...]
    groups: tuple[GroupInfo, ...]
    workers: tuple[WorkerInfo, ...]
    workers_left_out: int = 0
    seen: float = 0
    silent: bool = False  # then all else is as of `seen`

    @property
    def serving(self) -> bool:
        return self.phase == "running" and not self.silent

    def as_silent(self, seconds: float) -> Self:
        problem = f"the pool has been silent for {seconds:.0f} s"
        return msgspec.structs.replace(self, silent=True, healthy=False, problems=(problem,))


def read_pools(client: Client) -> list[PoolInfo]:
    """All pools, by host and then by start. One that has died is silent for a while, then gone."""
    pools, rank = {}, 0
    while rank is not None:
        now, reports, rank = client.run(READ_POOLS, rank)
        for report in reports:
            with contextlib.suppress(ValueError, msgspec.MsgspecError):  # a later release's
                pool = _decode(report, now)
                pools[pool.id] = pool
    return sorted(pools.values(), key=lambda pool: (pool.host, pool.started))


def _decode(report: bytes, now: int) -> PoolInfo:
    seen, lease, _number, text = report.split(b"\0", 3)
    pool = msgspec.structs.replace(msgspec.json.decode(text, type=PoolInfo), seen=int(seen) / 1e6)
    silence = abs(now - int(seen))  # Redis's clock may have been set back
    return pool.as_silent(silence / 1e6) if silence > int(lease) else pool
