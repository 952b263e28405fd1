"""What claims and recovery need to know of a kind of queue: its keys, and how to read its jobs."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, AnyStr

import msgspec

from jobpool.queue import celery, payload
from jobpool.queue.keys import Keys
from jobpool.queue.payload import Meta, Payload
from jobpool.queue.scripts import PUSH, Deferred, script

PAGE = 500  # lists in one request


@dataclass
class Format:
    """A layout of queues in Redis. resque.lua shows what its Lua file must define."""

    lua: str | Path
    queue_key: Callable[[Keys, str], str]
    read: Callable[[bytes], Payload]  # raises BadPayload
    rewrite: Callable[[bytes, Meta], bytes]  # the same job with other bookkeeping
    recorded: Callable[[bytes], dict[str, object]]  # the fields of a failure that hold the job
    renewed: Callable[[bytes], bytes] = bytes  # a failed job as it is retried, but for its `Meta`

    def __post_init__(self) -> None:
        own = ("format", self.lua)
        shared = (*own, "claims")
        turns = Deferred(("from_outcomes", "parking", "headroom", "allowances", "turns"))
        outcomes = Deferred((*PUSH, "batches", "endings", "allowances", "outcomes"))
        self.ack_and_claim = script(*shared, "in_use", "rules", outcomes, turns, "ack_and_claim")
        self.settle = script(*shared, "in_use", outcomes, "settle")
        self.read_held = script(*shared, "read_held")
        self.heartbeat = script(*shared, "leases", "heartbeat")
        self.promote = script(*own, *PUSH, "allowances", "timers", "budget", "promote")
        self.remove_failures = script(*own, *PUSH, "batches", "budget", "remove_failures")
        self.queue_stats = script(*own, "budget", "queue_stats")
        self.find_arrivals = script(*own, "push", "find_arrivals")
        self.store_stats = script(*own, Deferred(("budget", "queue_stats")), "store_stats")

    def list_states(
        self, run: Callable[..., Any], names: Sequence[AnyStr]
    ) -> Iterator[tuple[AnyStr, int, int, int, int]]:
        """Each list's name, the time, its length, the jobs claimed, and when its first was due."""
        done = 0
        while page := names[done : done + PAGE]:
            now, replies = run(self.queue_stats, *page)
            for name, (length, claimed, due) in zip(page, replies, strict=False):
                yield name, now, length, claimed, due
            done += len(replies)

    def rewrite_open(self, raw: bytes, meta: Meta) -> bytes:
        """As `rewrite`, for a job to which Lua's `stamp` is to give a new due time."""
        meta = msgspec.structs.replace(meta, at=0, run=meta.run or payload.new_run())
        return payload.leave_open(self.rewrite(raw, meta))


RESQUE = Format(
    "resque",
    lambda keys, queue: keys.queue + queue,
    payload.read,
    payload.rewrite,
    lambda raw: {"payload": msgspec.Raw(raw)},
)
CELERY = Format(
    "celery", celery.queue_key, celery.read, celery.rewrite, celery.recorded, celery.renewed
)


def format_of(keys: Keys) -> Format:
    """The namespace tells, so that no command needs the app to know."""
    return CELERY if keys.prefix.endswith(f"{celery.NAMESPACE}:") else RESQUE
