"""Returning the tasks that pools keep aside to Celery's lists, where its own workers find them."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from jobpool.config import QueueList
from jobpool.queue import celery, revoked
from jobpool.queue.client import Client
from jobpool.queue.errors import BadPayload
from jobpool.queue.keys import queue_of
from jobpool.queue.limits import Limits
from jobpool.queue.scripts import script

HAND_BACK = script("format", "celery", "records", "parking", "budget", "hand_back")
LONG_AGO = "2000-01-01T00:00:00+00:00"


@dataclass
class Tally:
    """What has been moved, and what has not."""

    delayed: int = 0
    limited: int = 0
    served: Counter[str] = field(default_factory=Counter)  # left to a pool, by queue
    blocked: int = 0  # their queue's key is no list
    interrupted: int = 0  # their worker has died, and only a pool knows whether they may run again


class HandBack:
    """One run of the command. A task is at all times in exactly one place."""

    def __init__(self, client: Client) -> None:
        self._client, self._keys, self.tally = client, client.keys, Tally()
        now = f"{client.now() * 1e6:.0f}"
        living = client.call("ZRANGEBYSCORE", self._keys.leases, f"({now}", "+inf")
        self._served = {QueueList.parse(name.decode().split(":", 2)[2]) for name in living}
        self._silent = client.call("ZRANGEBYSCORE", self._keys.leases, "-inf", now)
        self._revoked = set(revoked.stored(client))

    def run(self) -> Tally:
        self._move_parked()
        self._move_delayed()
        for name in map(bytes.decode, self._client.call("SMEMBERS", self._keys.queues)):
            if name.endswith(celery.FIRST) and not self._is_served(queue_of(name)):
                self._move_due(name)
        held = (self._keys.held.encode() + worker for worker in self._silent)
        self.tally.interrupted += sum(len(self._client.call("HKEYS", key)) for key in held)
        return self.tally

    def _move_delayed(self) -> None:
        """Pools may shift the set meanwhile, so it ends with a pass that moves none."""
        served, before = Counter[str](), -1
        while self.tally.delayed > before:
            served, blocked, before = Counter(), 0, self.tally.delayed
            while page := self._client.run(HAND_BACK, "read_delayed", served.total() + blocked):
                tasks = []
                for entry in page:
                    name, _, raw = entry.partition(b"\0")
                    if self._is_served(queue := queue_of(name.decode())):
                        served[queue] += 1
                    else:
                        tasks.append((entry, raw))
                moved = self._move(["move_delayed"], tasks)
                self.tally.delayed, blocked = (
                    self.tally.delayed + moved,
                    blocked + len(tasks) - moved,
                )
        self.tally.served += served
        self.tally.blocked += blocked

    def _move_due(self, name: str) -> None:
        """Those whose ETA has come. The lost tasks in the same list stay."""
        left = 0
        while page := self._client.run(HAND_BACK, "read_due", name, left):
            for home, group in groupby(page, lambda raw: _home_if_due(raw, name)):
                tasks = [(raw, raw) for raw in group]
                moved = self._move(["move_due", name, str(left), home], tasks) if home else 0
                left += len(tasks) - moved
                self.tally.delayed += moved
                if home:
                    self.tally.blocked += len(tasks) - moved
                else:
                    self.tally.interrupted += len(tasks)

    def _move_parked(self) -> None:
        limits = Limits(self._client)
        for backlog in limits.backlogs():
            if self._is_served(queue := queue_of(backlog.queue)):
                self.tally.served[queue] += backlog.jobs
                continue
            for allowance in [each for page in limits.allowances(backlog) for each in page]:
                lane = allowance + b":" + backlog.queue.encode()
                while page := self._client.run(HAND_BACK, "read_parked", lane):
                    if not (moved := self._move(["move_parked", lane], [(t, t) for t in page])):
                        self.tally.blocked += backlog.jobs
                        break
                    self.tally.limited += moved

    def _move(self, step: Sequence[str | bytes], tasks: Sequence[tuple[bytes, bytes]]) -> int:
        pairs = (each for stored, raw in tasks for each in (stored, self._if_revoked(raw)))
        return int(self._client.run(HAND_BACK, *step, *pairs))

    def _if_revoked(self, raw: bytes) -> bytes:
        """The message as one that has expired, for Celery's workers may not know our list."""
        with contextlib.suppress(BadPayload):
            if self._revoked and (headers := (envelope := celery.parse(raw)).get("headers")):
                applying = revoked.of_task(celery.describe(envelope).id, headers)
                if self._revoked.intersection(applying):
                    return celery.write(envelope | {"headers": headers | {"expires": LONG_AGO}})
        return b""

    def _is_served(self, queue: str) -> bool:
        return any(queue in queues.expand([queue]) for queues in self._served)


def _home_if_due(raw: bytes, found_in: str) -> str | None:
    with contextlib.suppress(BadPayload):
        if celery.LOSS not in (envelope := celery.parse(raw)):
            return celery.home_of(envelope, found_in)
    return None
