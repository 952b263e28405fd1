"""What `celery inspect` asks of a worker, read from the pool's scoreboard and its claims."""

import contextlib
import resource
import time
from collections.abc import Collection, Container, Iterator
from typing import Any, NamedTuple

from celery.worker.request import Request

from jobpool.config import QueueList
from jobpool.engines.celery.delivery import Reader, envelope_of, name_of
from jobpool.engines.celery.node import Node
from jobpool.engines.claiming.in_flight import UNDER_WAY, WAITING, marks_of, worker_name
from jobpool.pool.engine import Sidecar, WorkerIdentity
from jobpool.queue.client import Client
from jobpool.queue.keys import queue_of

MOST_SCHEDULED, MOST_BYTES = 1000, 16 << 20  # of the delayed tasks that are looked at
PAGE = 20
WITH_SECRETS = ("password", "alternates", "transport_options")  # of the broker's settings


class Held(NamedTuple):
    """A message that one of this pool's workers has claimed."""

    worker: WorkerIdentity
    ticket: int
    raw: bytes


class Inspection:
    """Answers for the whole pool. Each public method but `held` is the command of its name."""

    def __init__(
        self, node: Node, client: Client, queues: Collection[str], sidecar: Sidecar
    ) -> None:
        self._node, self._app, self._client, self._sidecar = node, node.app, client, sidecar
        self._reader, self._known, self._began = Reader(node), queues, time.monotonic()

    def held(self, wanted: Container[int]) -> Iterator[Held]:
        """The claims that have one of these marks."""
        for worker in self._sidecar.workers("celery"):
            if tickets := sorted(t for t, mark in marks_of(worker).items() if mark in wanted):
                key = self._client.keys.held + worker_name(worker)
                for ticket, entry in zip(
                    tickets, self._client.call("HMGET", key, *tickets), strict=True
                ):
                    if entry:
                        yield Held(worker, ticket, entry.split(b"\0", 2)[2])

    def active(self, safe: bool = False, **_: object) -> list[dict[str, Any]]:
        found = []
        for worker, _ticket, raw in self.held(UNDER_WAY):
            for request in self._requests(raw):
                request.worker_pid, request.acknowledged = worker.pid, not request.task.acks_late
                request.time_start = time.time() - (time.monotonic() - worker.running_since)
                found.append(request.info(safe=safe))
        return found

    def reserved(self, safe: bool = False, **_: object) -> list[dict[str, Any]]:
        return [
            r.info(safe=safe) for held in self.held([WAITING]) for r in self._requests(held.raw)
        ]

    def scheduled(self, safe: bool = False, **_: object) -> list[dict[str, Any]]:
        """Delayed tasks belong to no pool, so each reports those of the queues that it serves."""
        served = set(self._queues())
        return [
            {"eta": request.eta.isoformat(), "priority": 6, "request": request.info(safe=safe)}
            for queue, raw in self._first_delayed()
            if queue in served
            for request in self._requests(raw)
            if request.eta
        ]

    def query_task(self, ids: list[str] | str, **_: object) -> dict[str, tuple[str, object]]:
        scheduled = [each["request"] for each in self.scheduled()]
        states = {"scheduled": scheduled, "reserved": self.reserved(), "active": self.active()}
        wanted = [ids] if isinstance(ids, str) else ids
        return {
            task["id"]: (state, task)
            for state, tasks in states.items()
            for task in tasks
            if task["id"] in wanted
        }

    def active_queues(self, **_: object) -> list[dict[str, Any]]:
        return [self._app.amqp.queues[name].as_dict(recurse=True) for name in self._queues()]

    def stats(self, **_: object) -> dict[str, Any]:
        state, conf = self._sidecar.state, self._app.conf
        count = sum(state.wanted.get(group, 0) for group in state.groups("celery"))
        broker = self._app.connection_for_read().info()
        usage = resource.getrusage(resource.RUSAGE_SELF)
        return {
            "total": self._sidecar.attempts(),
            "pid": self._sidecar.manager,
            "clock": str(self._app.clock),
            "uptime": round(time.monotonic() - self._began),
            "pool": {
                "implementation": "jobpool",
                "max-concurrency": count,
                "processes": [worker.pid for worker in self._sidecar.workers("celery")],
                "max-tasks-per-child": conf.worker_max_tasks_per_child or "N/A",
                "timeouts": [conf.task_soft_time_limit or 0, conf.task_time_limit or 0],
            },
            "broker": {name: broker[name] for name in broker if name not in WITH_SECRETS},
            "prefetch_count": count,
            "rusage": {name[3:]: getattr(usage, name) for name in dir(usage) if name[:3] == "ru_"},
        }

    def _queues(self) -> list[str]:
        groups = self._sidecar.state.groups("celery")
        named = (name for group in groups for name in QueueList.parse(group).expand(self._known))
        return list(dict.fromkeys([*named, *self._node.added_queues]))

    def _first_delayed(self) -> Iterator[tuple[str, bytes]]:
        room = MOST_BYTES
        for start in range(0, MOST_SCHEDULED, PAGE):
            page = self._client.call("ZRANGE", self._client.keys.delayed, start, start + PAGE - 1)
            for queue, _, raw in (entry.partition(b"\0") for entry in page):
                yield queue_of(queue.decode()), raw
            room -= sum(map(len, page))
            if len(page) < PAGE or room < 0:
                return

    def _requests(self, raw: bytes) -> Iterator[Request]:
        """One, or none for a message that this release cannot run."""
        with contextlib.suppress(Exception):
            message = self._reader.message(envelope_of(raw))
            yield self._reader.request(message, self._app.tasks[name_of(message)])
