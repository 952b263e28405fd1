"""Checkpoints: how far a job has come.

While a job runs, its cursor lies in Redis beside its claim, so a checkpoint costs the same whatever
the job's size. Whoever settles the claim writes the cursor into the payload. From there it goes
wherever the job goes, and is gone with it.
"""

from typing import Any

import msgspec
from msgspec.structs import replace

from jobpool.queue import payload, scripts
from jobpool.queue.client import Client
from jobpool.queue.errors import BadPayload
from jobpool.queue.format import Format

LARGEST_CURSOR = 64 * 1024


def encode(value: Any, job_size: int) -> str:
    """As text, so that scripts which look for our fields in a payload find nothing in it."""
    payload.check(value, "the cursor", "pass plain JSON, such as a number or str(value)")
    json = payload.encode(value, "the cursor")
    limit = min(LARGEST_CURSOR, (payload.MAX_BYTES + 512 - job_size) // 2)  # escapes may double it
    if len(json) > limit:
        raise BadPayload(f"the cursor has {len(json):,} bytes, over the limit of {limit:,}")
    return json.decode()


def decode(cursor: str) -> Any:
    return msgspec.json.decode(cursor) if cursor else None


def store(client: Client, worker: str, ticket: int, cursor: str) -> bool:
    """False if the worker has lost this claim."""
    return bool(client.run(scripts.CHECKPOINT, worker, ticket, cursor))


def read(client: Client, worker: str, ticket: int) -> str:
    return (client.call("HGET", client.keys.checkpoints + worker, ticket) or b"").decode()


def with_cursor(format: Format, raw: bytes, cursor: str) -> bytes:
    """The job, to go on from this cursor. If it has got further, earlier deaths no longer count."""
    meta = format.read(raw).meta
    if cursor == meta.cursor:
        return raw
    return format.rewrite(raw, replace(meta, cursor=cursor, deaths=0, alone=False))
