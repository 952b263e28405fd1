"""Refs and cursors: where something was, as text for a URL.

They come back from outside, so they name queues and stores, never keys.
"""

import base64
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct

from jobpool.queue.status import State

Whole = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]


class Place(NamedTuple):
    """Names a source: the jobs of one state in one store, or one part of them such as a queue."""

    store: str
    state: State
    part: str = ""


class Position(NamedTuple):
    """Where an entry is in its source, which gives the fields their meaning."""

    at: Whole
    skip: Whole = 0
    id: str = ""


class Ref(Struct, frozen=True, array_like=True):
    """Something that can be written as text, and read again."""

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.json.encode(self)).rstrip(b"=").decode()


class Cursor(Ref, frozen=True, tag="c"):
    """Where a listing goes on in each source that it has begun or is to begin."""

    looked: Whole
    starts: list[tuple[Place, Position | None]]


class JobRef(Ref, frozen=True, tag="j"):
    """One job, or one failure."""

    place: Place
    position: Position
    key: str  # tells it from any other entry that has come to lie there
    run: str
    queue: str
    time: int | None = None  # of a failure, in seconds
    count = 1

    @property
    def in_words(self) -> str:
        return repr(self.run or self.key)


class Span(NamedTuple):
    """A group's failures in one source, from the newest down to the oldest."""

    place: Place
    top: Whole
    bottom: Whole
    size: Whole
    newest: str  # its key
    oldest: str
    last: int | None  # the newest one's time
    first: int | None


class GroupRef(Ref, frozen=True, tag="g"):
    """The failures that were counted for one group."""

    job: str
    exception: str
    where: dict[str, Any]
    spans: list[Span]

    @property
    def count(self) -> int:
        return sum(span.size for span in self.spans)

    @property
    def in_words(self) -> str:
        return f"{self.job!r} with {self.exception!r}"


class QueueRef(Ref, frozen=True, tag="q"):
    """The jobs that waited in a queue at one moment."""

    store: str
    queue: str
    count: Whole
    time: Whole  # in microseconds
    ends: list[tuple[str, Position]]  # of each of its lists


_decode = msgspec.json.Decoder(Cursor | JobRef | GroupRef | QueueRef).decode


def parse(text: str, kinds: Any) -> Any:
    """Raises ValueError unless it is one of these kinds."""
    try:
        ref = _decode(base64.urlsafe_b64decode(text + "=="))
    except (ValueError, RecursionError):
        ref = None
    if not isinstance(ref, kinds):
        raise ValueError(f"{text[:40]!r} is no ref or cursor that can be used here")
    return ref
