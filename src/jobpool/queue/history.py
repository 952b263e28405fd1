"""What all pools' jobs have done in the last hour, day and week, and when pools were deployed."""

from collections import defaultdict
from typing import Literal, NamedTuple

import msgspec
from msgspec import Struct

from jobpool.queue.client import Client
from jobpool.queue.connection import pairs
from jobpool.store import MOST_JOB_NAMES, OTHER_JOBS, Figures


class Ring(NamedTuple):
    """A fixed number of periods of `step` seconds. Each new one takes the place of the oldest."""

    step: int
    length: int

    def starts(self, now: float) -> range:
        """Of the periods that it holds, oldest first."""
        last = int(now) // self.step * self.step
        return range(last - (self.length - 1) * self.step, last + 1, self.step)

    def place(self, start: int) -> int:
        return start // self.step % self.length


SPANS = {"hour": Ring(60, 60), "day": Ring(600, 144), "week": Ring(3600, 168)}
BY_JOB = Ring(600, 6)


class Point(Struct, frozen=True):
    """The attempts that ended in one period."""

    start: float
    figures: Figures


class Deploy(Struct, frozen=True, kw_only=True):
    """A swap, or the first start of a release."""

    at: float = 0
    kind: Literal["swap", "start"]
    release: str
    appname: str
    host: str
    pool: str


class History(Struct, frozen=True):
    """One span's points, oldest first and without gaps. The last is still filling."""

    span: str
    step: int
    now: float
    points: tuple[Point, ...]
    deploys: tuple[Deploy, ...]

    @property
    def total(self) -> Figures:
        return sum((point.figures for point in self.points), Figures())


def read_history(client: Client, span: str) -> History:
    """`span` is "hour", "day" or "week"."""
    if span not in SPANS:
        raise ValueError(f"history is kept for one of {', '.join(SPANS)}, not for {span!r}")
    ring, now = SPANS[span], client.now()
    stored = client.hash(f"{client.keys.history}{ring.step}").values()
    known = dict(map(_decode, stored))
    points = tuple(Point(start, known.get(start, Figures())) for start in ring.starts(now))
    deploys = tuple(deploy for deploy in read_deploys(client) if deploy.at >= points[0].start)
    return History(span, ring.step, now, points, deploys)


def read_deploys(client: Client) -> list[Deploy]:
    """The last 200, newest first."""
    deploys = []
    for entry in client.call("LRANGE", client.keys.deploys, 0, -1):
        at, _, text = entry.partition(b"\0")
        deploy = msgspec.json.decode(text, type=Deploy)
        deploys.append(msgspec.structs.replace(deploy, at=int(at) / 1e6))
    return deploys


def read_job_figures(client: Client) -> dict[str, Figures]:
    """By job name, the most attempts first, for the last 50 to 60 minutes."""
    starts, totals = BY_JOB.starts(client.now()), defaultdict[str, Figures](Figures)
    reads = [("HGETALL", f"{client.keys.job_history}{BY_JOB.place(start)}") for start in starts]
    for reply in client.borrow(lambda connection: connection.call_each(reads)):
        for field, value in pairs(reply):
            if field.startswith(b"job:"):
                start, figures = _decode(value)
                if start in starts:
                    totals[field[4:].decode(errors="replace")] += figures
    ranked = sorted(totals.items(), key=lambda item: -item[1].attempts)
    busiest = dict(ranked[:MOST_JOB_NAMES])
    for _, figures in ranked[MOST_JOB_NAMES:]:
        busiest[OTHER_JOBS] = busiest.get(OTHER_JOBS, Figures()) + figures
    return busiest


def _decode(value: bytes) -> tuple[int, Figures]:
    start, attempts, failures, run, waits, wait = value.split()[:6]
    return int(start), Figures(int(attempts), int(failures), float(run), int(waits), float(wait))
