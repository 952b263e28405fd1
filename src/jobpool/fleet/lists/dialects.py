"""What differs between the native queue's lists and Celery's, beyond their `Format`."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

from jobpool.fleet.lists import rows
from jobpool.fleet.refs import JobRef
from jobpool.fleet.stores import DONE, GONE
from jobpool.queue import celery, payload, revoked
from jobpool.queue.cancel import cancel
from jobpool.queue.client import Client
from jobpool.queue.errors import BadPayload
from jobpool.queue.format import CELERY, RESQUE, Format, format_of


class Dialect(NamedTuple):
    """How one engine's lists are read, and how its running jobs are stopped."""

    format: Format
    first_end: str  # of a list, at which its next job lies
    has_records: bool
    fields_of: Callable[[bytes], dict[str, Any]]  # those of a row that a job's bytes give
    stop: Callable[[Client, JobRef], str]


def dialect_of(client: Client) -> Dialect:
    return _CELERYS if format_of(client.keys) is CELERY else _NATIVE


def _fields_of_job(raw: bytes) -> dict[str, Any]:
    try:
        job = payload.read(raw)
    except BadPayload:
        job = payload.Payload(rows.UNREADABLE)
    (args, kwargs), meta = job.arguments(), job.meta
    names = {"id": meta.id or meta.run or rows.digest(raw), "run": meta.run, "name": job.name}
    return names | {"args": args, "kwargs": kwargs, "tries": meta.tries, "at": rows.moment(meta.at)}


def _fields_of_task(raw: bytes) -> dict[str, Any]:
    """Its body may be a pickle, so its arguments are the texts that its producer has added."""
    task, due = celery.Description(rows.UNREADABLE, "", "", ""), -1
    with contextlib.suppress(BadPayload):
        task = celery.describe(envelope := celery.parse(raw))
        due = celery.meta_of(envelope).at
    names = {"id": task.id or rows.digest(raw), "run": task.id, "name": task.name}
    call = f"{task.args} {task.kwargs}".strip()
    return names | {"args": [], "kwargs": {}, "description": call, "at": rows.moment(due)}


def _cancel(client: Client, ref: JobRef) -> str:
    if not ref.run:
        return "another producer's job cannot be stopped once it runs"
    return DONE if cancel(client, ref.run, "", ref.queue) else GONE


def _terminate(client: Client, ref: JobRef) -> str:
    """As Celery's `revoke(terminate=True)`."""
    ticket, _, worker = ref.position
    if not client.call("HGET", client.keys.held + worker, ticket):
        return GONE
    revoked.add(client, [revoked.of_id(ref.run)])  # or it might run again after a kill
    client.call("HSET", client.keys.stopping, f"{worker}\0{ticket}", ref.run)
    return DONE


_NATIVE = Dialect(RESQUE, "left", True, _fields_of_job, _cancel)
_CELERYS = Dialect(CELERY, "right", False, _fields_of_task, _terminate)
