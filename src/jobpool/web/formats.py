"""Numbers and times as people read them."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from markupsafe import Markup

from jobpool.web.arguments import Arguments
from jobpool.web.masking import masked_text
from jobpool.web.visit import visit

NONE = "\N{EN DASH}"
LONGEST_SENTENCE = 1000
UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def number(count: float | None) -> str:
    if count is None:
        return NONE
    return f"{count:,.0f}" if count >= 100 or count == int(count) else f"{count:.3g}"


def compact(count: float) -> str:
    """In at most five characters."""
    for suffix, size in (("B", 10**9), ("M", 10**6), ("k", 10**3)):
        if count >= size * 0.9995:
            return f"{count / size:.3g}{suffix}"
    return f"{count:.3g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float) -> str:
    return "<0.1%" if 0 < fraction < 0.001 else f"{round(fraction * 100, 1):g}%"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE
    if seconds < 0.9995:
        return f"{round(seconds * 1000, 1 if seconds < 0.01 else 0):g} ms"
    if seconds < 59.5:
        return f"{round(seconds, 1 if seconds < 10 else 0):g} s"
    whole = round(seconds)
    place = next(place for place, (_, length) in enumerate(UNITS) if whole >= length)
    (unit, length), (part, part_length) = UNITS[place : place + 2]
    rest = whole % length // part_length
    return f"{whole // length:,} {unit}" + (f" {rest} {part}" if rest else "")


def size(count: int | None) -> str:
    if count is None:
        return NONE
    for unit, length in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= length:
            return f"{number(round(count / length, 1))} {unit}"
    return f"{count} B"


def local(moment: datetime | float) -> datetime:
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    return moment.astimezone(visit.zone)


def exact(moment: datetime | float) -> str:
    return f"{local(moment):%Y-%m-%d %H:%M:%S %Z}"


def since(moment: datetime | float) -> float:
    return (visit.now - local(moment)).total_seconds()


def relative(moment: datetime | float) -> str:
    seconds = since(moment)
    for unit, length in UNITS:
        if abs(seconds) >= length:
            amount = f"{int(abs(seconds) // length):,} {unit}"
            return f"{amount} ago" if seconds > 0 else f"in {amount}"
    return "just now" if seconds > 0 else "now"


def when(moment: datetime | float | None) -> str:
    """A relative time, with the exact one as its tooltip."""
    if moment is None:
        return NONE
    element = Markup('<time datetime="{}" title="{}">{}</time>')
    return element.format(local(moment).isoformat("T", "seconds"), exact(moment), relative(moment))


def prose(text: str) -> Markup:
    """One of jobpool's own sentences, with the commands in it set as code."""
    parts = re.split(r"`(jobpool [^`]*)`", masked_text(text)[:LONGEST_SENTENCE])
    return Markup().join(
        Markup("<code>{}</code>").format(part) if place % 2 else part
        for place, part in enumerate(parts)
    )


def worker(name: str) -> str:
    """Its host and process id, without the queues that end a Resque worker's name."""
    return ":".join(name.split(":")[:2])[:100]


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (number, compact, counted, percent, duration, size, exact, when, prose, worker)
} | {"masked": masked_text, "arguments": lambda job: Arguments(job, visit.signatures)}
