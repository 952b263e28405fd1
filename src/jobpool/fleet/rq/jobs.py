"""One RQ job, from the plain fields of its hash."""

import base64
import contextlib
import re
import zlib
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from jobpool.fleet.types import JobDetail, JobRow
from jobpool.queue.client import Client
from jobpool.queue.scripts import script
from jobpool.queue.status import State

LUA = Path(__file__).with_name("lua")
DESCRIBE = script("budget", LUA / "describe")

LONGEST_TRACEBACK = 200_000
STATES: dict[bytes | None, State] = {
    b"queued": "waiting",
    b"scheduled": "scheduled",
    b"started": "running",
    b"finished": "succeeded",
    b"failed": "failed",
    b"stopped": "failed",
    b"canceled": "cancelled",
}
_LAST_FRAME = re.compile(r"(?s).*^ +[^\n]*\n(?=\S)", re.MULTILINE)
_HEADLINE = re.compile(r"(?s)(?:[\w.<>]+\.)?(\w+)(?:: (.*))?")


class RqJob(NamedTuple):
    """Its id, and what describe.lua has read."""

    id: str
    status: bytes | None
    origin: bytes | None
    description: bytes | None
    enqueued_at: bytes | None
    started_at: bytes | None
    ended_at: bytes | None
    worker_name: bytes | None
    exc_info: bytes | None  # compressed or not; RQ before 1.12, and our recovery
    exc_string: bytes | None  # compressed, in base64

    @property
    def state(self) -> State:
        """One that waits for another job, or for a rate limit, is in no queue yet."""
        return STATES.get(self.status, "waiting")

    @property
    def name(self) -> str:
        """A description is the call, unless the producer has given its own."""
        return _text(self.description).partition("(")[0] or "(no description)"

    @property
    def traceback(self) -> str:
        stored = self.exc_info or base64.b64decode(self.exc_string or b"")
        with contextlib.suppress(zlib.error):
            stored = zlib.decompressobj().decompress(stored, LONGEST_TRACEBACK)
        return _text(stored)

    def failure(self) -> tuple[str, str]:
        """The exception and the error."""
        text = self.traceback.strip()
        frames = _LAST_FRAME.match(text) if text.startswith("Traceback") else None
        last = text[frames.end() :] if frames else text
        named = _HEADLINE.fullmatch(last)
        return (named[1], named[2] or "") if named else ("", last)

    def row(self, engine: str, state: State, due: float | None = None) -> JobRow:
        exception, error = self.failure() if state == "failed" else (None, None)
        times = {"waiting": self.enqueued_at, "running": self.started_at}
        return JobRow(
            id=self.id,
            run=self.id,
            failure_id=self.id if state == "failed" else None,
            name=self.name,
            state=state,
            engine=engine,
            queue=_text(self.origin),
            args=[],
            kwargs={},
            description=_text(self.description),
            at=moment(times.get(state, self.ended_at)) if due is None else _at(due),
            worker=_text(self.worker_name) or None,
            exception=exception,
            error=error,
        )

    def detail(self, row: JobRow) -> JobDetail:
        return JobDetail(
            job=row,
            traceback=self.traceback if row.state == "failed" else "",
            enqueued_at=moment(self.enqueued_at),
            started_at=moment(self.started_at),
            finished_at=moment(self.ended_at),
        )


def read_jobs(client: Client, ids: Sequence[str]) -> list[RqJob]:
    """As many of the first as one request allows."""
    found = client.run(DESCRIBE, *ids)
    return [RqJob(id, *fields) for id, fields in zip(ids, found, strict=False)]


def moment(text: bytes | None) -> datetime | None:
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(_text(text)).replace(tzinfo=UTC) if text else None
    return None


def _at(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="backslashreplace")
