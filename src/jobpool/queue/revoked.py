"""Revocations of Celery's tasks in Redis. Each names a task's id, or a stamp with its value."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jobpool.queue.client import Client
from jobpool.queue.connection import pairs
from jobpool.queue.scripts import script

REVOKE = script("revoke")
PAGE = 500
STAMP = b"\0"  # begins a revocation by stamp


def of_id(task_id: object) -> bytes:
    return str(task_id).encode(errors="replace")


def of_stamps(stamps: Mapping[str, Any]) -> list[bytes]:
    return [
        STAMP + of_id(f"{header}={value}")
        for header, values in stamps.items()
        for value in (values if isinstance(values, list | tuple) else [values])
    ]


def of_task(task_id: str, headers: Any) -> list[bytes]:
    """The revocations that would apply to a message."""
    stamps = isinstance(headers, dict) and headers.get("stamps")
    return [of_id(task_id), *of_stamps(stamps)] if type(stamps) is dict else [of_id(task_id)]


def add(client: Client, revocations: Sequence[bytes], most: int = 1_000_000) -> None:
    """Beyond `most`, the oldest make way."""
    for start in range(0, len(revocations), PAGE):
        client.run(REVOKE, most, *revocations[start : start + PAGE])


def times(client: Client, revocations: Sequence[bytes]) -> list[float]:
    """When those that are stored were made, in seconds on Redis's clock."""
    scores = client.call("ZMSCORE", client.keys.revoked, *revocations)
    return [float(score) / 1e6 for score in scores if score]


def stored(client: Client) -> Iterator[bytes]:
    cursor = None
    while cursor != b"0":
        cursor, page = client.call("ZSCAN", client.keys.revoked, cursor or 0, "COUNT", PAGE)
        yield from (revocation for revocation, _ in pairs(page))


def task_ids(client: Client) -> list[str]:
    return [each.decode() for each in stored(client) if not each.startswith(STAMP)]
