"""Celery's beat in Redis: its leader's lease, its last runs, and the schedule that it publishes.

Nothing here imports Celery, so commands can use it without the app.
"""

import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from jobpool.queue.client import Client
from jobpool.queue.connection import Argument, pairs
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.scripts import script

BEAT = script("beat")
PAGE = 200  # entries in one script
RELEASED = b"-"  # in place of a holder
HEAD_START = 0.75  # seconds that other pools have to take the lease of a leader that has crashed

Push = tuple[str, str]  # a list's key, and a message for it


class BeatEntry(msgspec.Struct, frozen=True):
    """An entry of the published schedule. Times are in seconds since the epoch."""

    name: str
    task: str
    queue: str
    words: str  # when it is due
    zone: str
    last: float | None
    next: float | None


class LastRun(NamedTuple):
    """When an entry was last sent or, with a count of 0, first seen."""

    at: float
    times: int

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class Request(NamedTuple):
    """Somebody's wish to have an entry sent at once."""

    name: str
    task_id: str


class LeaseLost(Exception):
    """Another process has become the leader."""


def schedules(client: Client) -> dict[str, list[BeatEntry]]:
    """By app, as its last leader published them."""
    stored = client.hash(client.keys.beat_schedules).items()
    return {app.decode(): msgspec.json.decode(each, type=list[BeatEntry]) for app, each in stored}


def ask_to_run(client: Client, app: str, name: str) -> str:
    """Have the leader, or the next, send an entry apart from its ticks. Returns the task's id."""
    request = Request(name, str(uuid.uuid4()))
    client.call("RPUSH", client.keys.beat_requests + app, msgspec.json.encode(request))
    return request.task_id


def withdraw_schedule(client: Client, app: str) -> None:
    """Stop showing it. If a pool does run it, that publishes it again."""
    lease = client.call("HGET", client.keys.beat_leases, app)
    if lease and lease.split()[1] == RELEASED:
        client.call("HDEL", client.keys.beat_schedules, app)


class Lease:
    """One process's part in an app's beat. The leader's methods raise LeaseLost."""

    def __init__(self, client: Client, app: str, holder: str) -> None:
        self._client, self._app, self._holder, self._term = client, app, holder, 0
        self._seen, self._seen_since, self._has_seen_leader = b"", 0.0, False
        self._not_before = 0.0

    def try_take(self, timeout: float) -> bool:
        """Take it if it is free, or has not been renewed during `timeout` seconds of such calls.

        Only this process's clock counts, so neither a step of Redis's clock nor an outage ends a
        lease. One that has vanished is waited for too: its leader alone still knows the last runs.
        """
        if time.monotonic() < self._not_before:
            return False
        try:
            lease = self._client.call("HGET", self._client.keys.beat_leases, self._app) or b""
        except RedisUnavailable:
            self._seen_since = time.monotonic()
            raise
        if lease != self._seen:
            self._seen, self._seen_since, self._has_seen_leader = lease, time.monotonic(), True
        holder = lease.split()[1] if lease else None
        if holder == self._holder.encode():
            self._release_after_crash(lease)
            return False
        is_free = holder == RELEASED if lease else not self._has_seen_leader
        if is_free or time.monotonic() > self._seen_since + timeout:
            self._term = self._client.run(BEAT, self._app, self._holder, 0, "take", lease) or 0
        return bool(self._term)

    def renew(self) -> Request | None:
        """Returns the oldest request that has not been answered."""
        request = self._step("renew")
        return msgspec.json.decode(request, type=Request) if request else None

    def release(self) -> None:
        self._step("release")

    def last_runs(self) -> dict[str, LastRun]:
        found, cursor, key = {}, b"0", self._client.keys.beat_runs + self._app
        while True:
            cursor, page = self._client.call("HSCAN", key, cursor, "COUNT", PAGE)
            for name, run in pairs(page):
                found[name.decode()] = msgspec.json.decode(run, type=LastRun)
            if cursor == b"0":
                return found

    def send_tick(self, name: str, run: LastRun, pushes: Sequence[Push]) -> None:
        """It is safe to repeat, as is `answer`."""
        self._step("tick", name, run.encode(), *_flat(pushes))

    def answer(self, request: Request, pushes: Sequence[Push]) -> None:
        self._step("answer", msgspec.json.encode(request), *_flat(pushes))

    def save(self, runs: Mapping[str, LastRun]) -> None:
        self._in_pages("save", _flat((name, run.encode()) for name, run in runs.items()))

    def forget(self, names: Iterable[str]) -> None:
        self._in_pages("forget", list(names))

    def publish(self, entries: Sequence[BeatEntry]) -> None:
        self._step("publish", msgspec.json.encode(entries))

    def _release_after_crash(self, lease: bytes) -> None:
        """This pool's last process ended as the leader. So might this one, so others go first."""
        self._client.run(BEAT, self._app, self._holder, lease.split()[0], "release")
        self._not_before = time.monotonic() + HEAD_START

    def _in_pages(self, step: str, arguments: Sequence[Argument]) -> None:
        for start in range(0, len(arguments), 2 * PAGE):
            self._step(step, *arguments[start : start + 2 * PAGE])

    def _step(self, step: str, *arguments: Argument) -> Any:
        reply = self._client.run(BEAT, self._app, self._holder, self._term, step, *arguments)
        if reply is None:
            raise LeaseLost
        return reply


def _flat(rows: Iterable[tuple[Argument, Argument]]) -> list[Argument]:
    return [each for row in rows for each in row]
