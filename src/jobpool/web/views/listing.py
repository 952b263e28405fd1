"""What the pages with lists share: reading their parameters, and cutting a list into pages."""

import glob
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Generic, TypeVar

from flask import request
from werkzeug.exceptions import BadRequest

from jobpool.fleet import Filter
from jobpool.web.visit import visit

T = TypeVar("T")

PAGE = 50
PERIODS = {"hour": timedelta(hours=1), "day": timedelta(days=1), "week": timedelta(weeks=1)}


@dataclass(frozen=True)
class Slice(Generic[T]):
    """One numbered page of a list."""

    items: Sequence[T]
    number: int
    first: int
    last: int
    total: int


def sliced(items: Sequence[T], size: int = PAGE) -> Slice[T]:
    """The page that the address asks for, or the nearest that there is."""
    number = max(min(request.args.get("page", 1, type=int), -(-len(items) // size)), 1)
    start = (number - 1) * size
    shown = items[start : start + size]
    return Slice(shown, number, start + 1, start + len(shown), len(items))


def given(name: str) -> str | None:
    return request.args.get(name, "").strip() or None


def choice(name: str, choices: Collection[str], default: str) -> str:
    if (value := given(name) or default) not in choices:
        raise BadRequest(f"The {name} is one of {', '.join(choices)}, and not {value!r}.")
    return value


def filter_in_address() -> Filter:
    """`job` is a glob that somebody has typed, and `name` the exact name that a link gives."""
    name = request.args.get("name")
    return Filter(
        engine=given("engine"),
        queue=request.args.get("queue") or None,
        job=glob.escape(name) if name else given("job"),
        exception=given("exception"),
        since=visit.now - PERIODS[choice("since", PERIODS, "")] if given("since") else None,
    )


@contextmanager
def checked() -> Iterator[None]:
    """Around a call that passes on a ref, cursor or name from the request."""
    try:
        yield
    except ValueError as error:
        raise BadRequest(f"The request cannot be used: {error}.") from None
