"""What a test sees of its jobs, and running them."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jobpool.queue import payload
from jobpool.queue.app import App
from jobpool.queue.client import Client
from jobpool.queue.delayed import promote
from jobpool.queue.limits import Limits
from jobpool.testing.clock import SkippingClient
from jobpool.testing.server import server_url
from jobpool.testing.worker import InlineWorker


@dataclass(frozen=True)
class EnqueuedJob:
    """A job that has not run yet, read back from Redis."""

    name: str
    args: list[Any]  # as the job will get them
    kwargs: dict[str, Any]
    queue: str
    delay: float  # seconds from its enqueue to when it is due
    id: str
    headers: dict[str, Any]


class Queue:
    """The jobs of one test, in all queues."""

    def __init__(self, client: SkippingClient, worker: InlineWorker) -> None:
        self._client, self._worker = client, worker

    @property
    def jobs(self) -> list[EnqueuedJob]:
        """Those that wait, delayed ones included, in the order of their enqueues."""
        client, keys, delays = self._client, self._client.keys, self._client.delays()
        entries = client.call("ZRANGE", keys.delayed, 0, -1)
        for queue in client.call("SMEMBERS", keys.queues):
            waiting = client.call("LRANGE", keys.queue.encode() + queue, 0, -1)
            entries += [queue + b"\0" + job for job in waiting]
        entries += [job.queue.encode() + b"\0" + job.raw for job in Limits(client).parked()]
        found = [self._read(entry, delays.get(entry, 0)) for entry in entries]
        return [job for _, job in sorted(filter(None, found), key=lambda each: each[0])]

    def drain(self, *queues: str, delayed: bool = True, limit: int = 10_000) -> None:
        """Run the jobs of these queues, or of all, and those that they enqueue, until none is left.

        Time is skipped to each delayed job, retry and limit in turn, unless `delayed` is false. If
        a job fails for good the others still run, and then its exception is raised.
        """
        __tracebackhide__ = True  # pytest is to show the job's code
        failures = self._worker.failures
        failures.clear()
        for _ in range(limit + 1):
            if not self._run_next(queues, delayed):
                break
        else:
            names = ", ".join(sorted({job.name for job in self.jobs}))
            raise RuntimeError(
                f"drain() has made {limit:,} attempts with no end in sight ({names}); for a job "
                "that always comes back use drain(delayed=False), or else give a higher limit="
            )
        if failures:
            for other in failures[1:]:
                failures[0].add_note(f"A later job failed too: {other!r}")
            raise failures[0]

    def _run_next(self, only: tuple[str, ...], delayed: bool) -> bool:
        while True:
            while (wait := promote(self._client)[0]) == 0:
                pass
            if queues := self._oldest_first(only):
                if self._worker.run_next(queues):
                    return True
                wait = promote(self._client)[0]  # the claim may have come up against a rate
            if not (delayed and wait is not None and self._has_delayed(only)):
                return False
            self._client.skip(round(wait * 1e6))

    def _oldest_first(self, only: tuple[str, ...]) -> list[str]:
        """The queues that have a job, by how long it has been due."""
        call, keys = self._client.call, self._client.keys
        names = only or [name.decode() for name in call("SMEMBERS", keys.queues)]
        heads = {name: job for name in names if (job := self._first_job(name))}
        return sorted(heads, key=lambda name: payload.read(heads[name]).meta.at)

    def _first_job(self, queue: str) -> Any:
        """Of the queue, or else of the lane that is first in turn."""
        call, keys = self._client.call, self._client.keys
        if job := call("LINDEX", keys.queue + queue, 0):
            return job
        turn = call("LINDEX", keys.turns + queue, 0)
        return turn and call("LINDEX", f"{keys.parked}{turn.decode().lstrip('*')}:{queue}", 0)

    def _has_delayed(self, only: tuple[str, ...]) -> bool:
        return not only or any(job.queue in only for job in self.jobs)

    def _read(self, entry: bytes, delay: int) -> tuple[Any, EnqueuedJob] | None:
        """Returns its place in the order too, and None for a job that is marked as cancelled."""
        queue, _, raw = entry.partition(b"\0")
        job = payload.read(raw)
        meta, (args, kwargs) = job.meta, job.arguments()
        if self._client.call("HEXISTS", self._client.keys.cancelled, meta.run):
            return None
        if app := next((app for app in self._worker.apps if job.name in app.jobs), None):
            args, kwargs, _ = app.jobs[job.name].signature.decode(args, kwargs)
        seconds, id = round(delay / 1e6, 3), meta.id or meta.run
        enqueued = EnqueuedJob(
            job.name, args, kwargs, queue.decode(), seconds, id, meta.headers or {}
        )
        return (meta.at - delay, len(meta.run), meta.run), enqueued  # `enqueue_many` numbers runs


@contextlib.contextmanager
def isolated(*apps: App) -> Iterator[Queue]:
    """Within the block, every App of this process uses a new, empty queue in place of its Redis.

    The jobs of `apps` can be run, and those of any other App that is used in the block.
    """
    for app in apps:
        if not isinstance(app, App):
            raise TypeError(f"isolated() takes a jobpool.App, not {app!r}")
    client = SkippingClient(server_url())
    worker, outer = InlineWorker(client, [*apps]), App.redirect

    def redirect(app: App) -> Client:
        if app not in worker.apps:
            worker.apps.append(app)
        return client

    App.redirect = redirect
    try:
        yield Queue(client, worker)
    finally:
        App.redirect = outer
        worker.close()
        client.discard()
