"""What the pool itself reads and writes on RQ's server."""

import hashlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jobpool.pool.engine import WorkerIdentity
from jobpool.pool.log import log
from jobpool.queue.client import LIMITS, WIRE
from jobpool.queue.connection import Argument, Connection
from jobpool.queue.keys import Keys
from jobpool.queue.outcomes import max_deliveries
from jobpool.queue.scripts import Script, script

# Words of a worker's scratch.
ENROLLED = 0  # the worker may have left something on the server; says how it is named
ENDING = 1  # how its job ended, written by whichever process saw that

HEX_NAMED = 2  # in ENROLLED, where a worker of 0.1.0 has 1
HOST_DIGITS = 16

SETTLED = {
    b"back": "is back in its queue",
    b"to fail": "will be recorded as failed",
    b"failed": "has failed",
}

LUA = Path(__file__).with_name("lua")
CLAIM, SETTLE, UNRECORDED, QUEUE_STATS = (
    script(LUA / "rq", LUA / name) for name in ("claim", "settle", "unrecorded", "queue_stats")
)
HEARTBEAT = script(LUA / "rq", "leases", LUA / "heartbeat")

Why = Literal["done", "unsure", "postponed", "dead", "silent"]  # see settle.lua


class Suspended(Exception):
    """By `rq suspend`, or `jobpool pause --everywhere`."""


class Claim(NamedTuple):
    """The job that a worker holds."""

    queue_key: str
    job_id: str
    failure: str  # "ErrorName: message", if the job is to fail without running
    deaths: int  # of workers, under this job


class QueueCounts(NamedTuple):
    """The state of one queue and its registries."""

    waiting: int
    oldest: float | None
    scheduled: int
    next_due: int | None
    failed: int

    @property
    def overdue(self) -> float:
        """Seconds for which a scheduled job has been due."""
        return 0 if self.next_due is None else max(time.time() - self.next_due, 0)


def worker_name(worker: WorkerIdentity) -> str:
    """32 hex digits, as RQ's own names are: for the host, the process id and the fork.

    It is new for each fork, since RQ refuses the name of a killed worker for minutes.
    """
    if worker.scratch[ENROLLED] != HEX_NAMED:
        return f"{worker.host}.{worker.pid}.{worker.token}"
    host = hashlib.sha256(worker.host.encode()).hexdigest()[:HOST_DIGITS]
    return f"{host}{worker.pid:08x}{worker.token}"


def host_of(name: str) -> str:
    """What the names of one host's workers have in common."""
    return name[:HOST_DIGITS]


def _sent_at() -> int:
    """The time by which a claim's fence goes. A worker and its horse share this clock."""
    return time.monotonic_ns() // 1000


def age(moment: datetime) -> float:
    """RQ's times are UTC, and up to RQ 2 do not say so."""
    return max(0.0, time.time() - moment.replace(tzinfo=UTC).timestamp())


class Claims:
    """One thread's requests. They are short, never repeated unasked, and raise RedisUnavailable."""

    def __init__(self, rq_worker: Any) -> None:
        self._pool = pool = rq_worker.connection.connection_pool
        self._queues = rq_worker.queue_class
        self._job_prefix = rq_worker.job_class.redis_job_namespace_prefix
        self._prefix = rq_worker.redis_workers_keys.removesuffix("workers")
        where = pool.connection_kwargs
        server = getattr(pool, "service_name", None) or where.get("path")
        server = server or f"{where.get('host')}:{where.get('port', 6379)}"
        self.address = f"{server}/{where.get('db') or 0}"
        self.connection = self.new_connection()
        self.paused_keys: set[str] = set()  # of queues, as of the last claim that found no job

    def new_connection(self) -> Connection:
        options = self._pool.connection_kwargs | LIMITS | {"retry": WIRE["retry"]}
        connection = self._pool.connection_class(**options)
        return Connection(connection, self.address, Keys(self._prefix))

    def claim(self, worker: str, lease: float, queue_keys: Sequence[str]) -> Claim | None:
        prefixes = self._job_prefix, self._queues.redis_queue_namespace_prefix
        reply = self._run(CLAIM, worker, _sent_at(), lease, *prefixes, *queue_keys)
        if reply == 0:
            raise Suspended
        if len(reply) == 1:
            self.paused_keys = set(map(bytes.decode, reply[0]))
            return None
        return Claim._make([*(part.decode() for part in reply[:3]), reply[3]])

    def still_held(self, worker: str) -> tuple[Argument, ...]:
        """For a Fence: that the worker has its claim, and has not given up on this request."""
        ours = f"{self._prefix}jobpool"
        return f"{ours}:fence:{worker}", f"{ours}:held", worker, _sent_at()

    def lacks_outcome(self, worker: str) -> bool | None:
        """Whether this worker's job still waits for RQ to record its end; None if it has no job.

        The answer stays true, for nothing that the worker has sent so far can arrive after it.
        """
        reply = self._run(UNRECORDED, worker, _sent_at())
        return None if reply is None else bool(reply)

    def settle(
        self,
        worker: str,
        why: Why,
        death: str = "",
        failure: str = "",
        *,
        in_doubt: bool = False,
        quietly: bool = False,
    ) -> None:
        """End a worker's claim. settle.lua describes the arguments."""
        reply = self._run(SETTLE, worker, why, death, failure, max_deliveries(in_doubt), _sent_at())
        if reply and not quietly:
            how = death.partition("\n")[0]  # its backtrace follows
            cause = f"lost its worker, which {how}" if death else "was interrupted"
            job = reply[0].decode(errors="replace")
            say = log.warning if reply[1] == b"back" else log.error
            say("RQ job %.200r %s; it %s", job, cause, SETTLED[reply[1]])

    def heartbeat(self, workers: Sequence[str], lease: float) -> list[str]:
        """Returns the workers of any pool whose leases have expired."""
        return [name.decode() for name in self._run(HEARTBEAT, lease, *workers)]

    def known_queues(self) -> set[str]:
        self.connection.drop_if_stale()
        keys = self.connection.call("SMEMBERS", self._queues.redis_queues_keys)
        prefix = self._queues.redis_queue_namespace_prefix
        return {key.decode(errors="replace").removeprefix(prefix) for key in keys}

    def is_suspended(self) -> bool:
        return bool(self.connection.call("EXISTS", f"{self._prefix}suspended"))

    def counts(self, queues: Sequence[str]) -> dict[str, QueueCounts]:
        prefixes = self._queues.redis_queue_namespace_prefix, self._job_prefix
        found = self._run(QUEUE_STATS, *prefixes, *queues)
        return {
            queue: QueueCounts(
                waiting, age(datetime.fromisoformat(first.decode())) if first else None, *rest
            )
            for queue, (waiting, first, *rest) in zip(queues, found, strict=True)
        }

    def _run(self, script: Script, *arguments: Argument) -> Any:
        self.connection.drop_if_stale()
        return self.connection.run(script, *arguments)
