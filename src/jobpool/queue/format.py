"""What claims and recovery need to know of a kind of queue: its keys, and how to read its jobs."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jobpool.queue import payload
from jobpool.queue.keys import Keys
from jobpool.queue.payload import Meta, Payload
from jobpool.queue.scripts import Deferred, script


@dataclass
class Format:
    """A layout of queues in Redis. resque.lua shows what its Lua file must define."""

    lua: str | Path
    queue_key: Callable[[Keys, str], str]
    read: Callable[[bytes], Payload]  # raises BadPayload
    rewrite: Callable[[bytes, Meta], bytes]  # the same job with other bookkeeping
    rewrite_open: Callable[[bytes, Meta], bytes]  # likewise, for Lua's `stamp` to complete

    def __post_init__(self) -> None:
        shared = (self.lua, "claims")
        outcomes = Deferred(("records", "push", "endings", "outcomes"))
        self.ack_and_claim = script(*shared, outcomes, "ack_and_claim")
        self.settle = script(*shared, outcomes, "settle")
        self.read_held = script(*shared, "read_held")
        self.heartbeat = script(*shared, "leases", "heartbeat")


RESQUE = Format(
    "resque",
    lambda keys, queue: keys.queue + queue,
    payload.read,
    payload.rewrite,
    payload.rewrite_open,
)
