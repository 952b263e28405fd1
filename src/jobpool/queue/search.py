"""Finding a job by its id: at once if Redis tracks it, else by a search in bounded steps."""

from __future__ import annotations

import re
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from jobpool.queue import payload, scripts
from jobpool.queue.limits import Limits

if TYPE_CHECKING:
    from jobpool.queue.client import Client
    from jobpool.queue.connection import Connection

PAGE = 500

_NAME = re.compile(rb'{"class":("(?:[^"\\]|\\.)*")')


class Found(NamedTuple):
    """A job, and where it was if it had to be searched for."""

    run: str
    id: str  # the unique one, or empty
    queue: str
    keep: int  # 0 unless it keeps its result
    name: str = ""  # known of a job with a record
    claim: tuple[bytes, bytes] | None = None  # worker and ticket
    position: int | None = None  # its index in its queue, or in its lane
    lane: bytes = b""  # of a parked one
    due: int = 0  # of a delayed one


def look_up(client: Client, id: str) -> Found | None:
    """A job that Redis tracks. `id` is a run, or a unique id, which names its latest run."""
    if not isinstance(id, str):
        raise TypeError(f"a job's id is a str, not {id!r}")
    if reply := client.run(scripts.FIND, id):
        run, unique, queue, keeps, start = reply
        name = msgspec.json.decode(match[1]) if (match := _NAME.match(start)) else ""
        return Found(run.decode(), unique.decode(), queue.decode(), keeps, name)
    return None


def find(client: Client, id: str) -> Found | None:
    """As `look_up`, and else by a search."""
    if found := look_up(client, id):
        return found
    if id.startswith(payload.RECORDED) or not payload.is_run(id):
        return None
    return search(client, id) or _at_a_worker(client, id)  # it may have been claimed meanwhile


def search(client: Client, run: str, likely_queue: str = "") -> Found | None:
    """Look everywhere. Delayed jobs, then queues, then lanes, since that is the way jobs move."""
    if found := _at_a_worker(client, run) or _in(client, run, "delayed"):
        return found
    queues = {name.decode(errors="replace") for name in client.call("SMEMBERS", client.keys.queues)}
    for queue in (likely_queue, *(queues - {likely_queue})):
        if found := _in(client, run, "queue", queue):
            return found
    return _in_a_lane(client, run)


def claims_of(connection: Connection, workers: list[bytes]) -> list[tuple[bytes, bytes]]:
    """Worker and ticket of each job that these hold."""
    held = connection.call_each([("HKEYS", connection.keys.held.encode() + w) for w in workers])
    return [(name, one) for name, tickets in zip(workers, held, strict=True) for one in tickets]


def all_claims(client: Client) -> list[tuple[bytes, bytes]]:
    """Those of every worker."""
    return client.borrow(claims_of, client.call("ZRANGE", client.keys.leases, 0, -1))


def _at_a_worker(client: Client, run: str) -> Found | None:
    claims = all_claims(client)
    while page := claims[:PAGE]:
        looked, _, _, *job = client.run(scripts.SEARCH, run, "workers", *chain.from_iterable(page))
        if job:
            return _found(run, job)._replace(claim=page[looked])
        del claims[: looked or PAGE]
    return None


def _in(client: Client, run: str, where: str, queue: str = "") -> Found | None:
    skip, more, removed = 0, True, 0
    while more:
        skip, more, removed, *job = client.run(scripts.SEARCH, run, where, queue, skip, removed)
        if job:
            found = _found(run, job)
            return (
                found._replace(position=job[1]) if where == "queue" else found._replace(due=job[1])
            )
    return None


def _in_a_lane(client: Client, run: str) -> Found | None:
    for lanes in Limits(client).lanes_of():
        skip = removed = 0
        while page := lanes[:PAGE]:
            behind, skip, removed, *job = client.run(
                scripts.SEARCH_LANES, run, skip, removed, *page
            )
            if job:
                return _found(run, job)._replace(position=job[1], lane=page[behind])
            del lanes[:behind]
    return None


def _found(run: str, job: list[Any]) -> Found:
    queue, _, id, keep = job
    return Found(run, id.decode(), queue.decode(), keep)
