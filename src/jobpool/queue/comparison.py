"""Whether a value came through JSON as it was, and where in it a part lies."""

import dataclasses
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from itertools import accumulate, chain
from operator import attrgetter, ne
from typing import Any, NamedTuple

import msgspec

SCALARS = (str, int, float)
LONGEST_PATH = 200


class Difference(NamedTuple):
    """A part of one of the compared values, and what it came back as."""

    row: int
    path: str
    sent: object
    arrived: object

    def below(self, row: int, step: str = "") -> "Difference":
        """The same difference, as seen from the value that holds the part."""
        return self._replace(row=row, path=step + self.path)


def first_difference(sent: list[Any], arrived: list[Any]) -> Difference | None:
    """Compare two columns of values, row by row, in type and in content.

    `==` would take a set for a frozenset, and believe a class's own `__eq__`. This goes by columns
    (one field of all the objects in a list at a time), so that the loops over rows run in C.
    """
    kinds, arrived_kinds = list(map(type, sent)), list(map(type, arrived))
    if len(set(kinds)) == len(set(arrived_kinds)) == 1:
        return _among_one_type(sent, arrived)
    groups: dict[tuple[type, type], list[int]] = {}
    for row, pair in enumerate(zip(kinds, arrived_kinds, strict=True)):
        groups.setdefault(pair, []).append(row)
    for rows in groups.values():
        if found := _among_one_type([sent[row] for row in rows], [arrived[row] for row in rows]):
            return found.below(rows[found.row])
    return None


def at(path: str) -> str:
    """A path for a message, in msgspec's notation. The value itself needs none."""
    return f" at ${path[:LONGEST_PATH]}" if path else ""


def path_to(value: object, part: object) -> str:
    """Where `part` lies in `value`, for a message, as in ` at $[2].lines['a']`."""
    places, seen = deque([("", value)]), {id(value)}
    while places and value is not part:
        path, holder = places.popleft()
        for step, each in _parts(holder):
            if each is part:
                return at(path + step)
            if id(each) not in seen and type(each) not in SCALARS:
                seen.add(id(each))
                places.append(((path + step)[:LONGEST_PATH], each))
    return ""


def is_model(kind: type) -> bool:
    """Whether it is one of pydantic's, which need not be installed."""
    return hasattr(kind, "model_validate_json")


def _among_one_type(sent: list[Any], arrived: list[Any]) -> Difference | None:
    kind, arrived_kind = type(sent[0]), type(arrived[0])
    if kind is not arrived_kind and not _may_become(kind, arrived_kind):
        return Difference(0, "", sent[0], arrived[0])
    if (fields := _fields(arrived_kind)) is not None:
        for name in fields:
            get = attrgetter(name)
            if found := first_difference(list(map(get, sent)), list(map(get, arrived))):
                return found.below(found.row, f".{name}")
        return None
    if issubclass(kind, list | tuple | set | frozenset | dict):
        found = _first_unequal(sent, arrived, map(len, sent), map(len, arrived))
        return found or _among_collections(sent, arrived)
    if kind is datetime or kind is time:  # `==` never holds across zones in a repeated hour
        return _first_unequal(
            sent, arrived, map(kind.isoformat, sent), map(kind.isoformat, arrived)
        )
    return _first_unequal(sent, arrived, sent, arrived)


def _among_collections(sent: list[Any], arrived: list[Any]) -> Difference | None:
    """They have the same lengths."""
    if isinstance(sent[0], dict):
        keys = _among_members(sent, arrived)
        values = [[each.values() for each in side] for side in (sent, arrived)]
        found = keys or _among_members(*values)
    elif isinstance(sent[0], set | frozenset):
        found = _among_members(sent, list(map(_in_order_of, sent, arrived)))
    else:
        found = _among_members(sent, arrived)
    if found is None:
        return None
    ends = list(accumulate(map(len, sent)))
    row = bisect_right(ends, found.row)
    steps = [step for step, _ in _parts(sent[row])]
    return found.below(row, steps[found.row - ends[row]])


def _among_members(sent: list[Any], arrived: list[Any]) -> Difference | None:
    return first_difference(list(chain.from_iterable(sent)), list(chain.from_iterable(arrived)))


def _in_order_of(sent: Iterable[object], arrived: Iterable[object]) -> list[object]:
    """Each member's equal, or else any member, which then shows the difference."""
    equals, other = {member: member for member in arrived}, next(iter(arrived), None)
    return [equals.get(member, other) for member in sent]


def _first_unequal(
    sent: list[Any], arrived: list[Any], these: Iterable[object], those: Iterable[object]
) -> Difference | None:
    unequal = list(map(ne, these, those))
    if not any(unequal):
        return None
    row = unequal.index(True)
    return Difference(row, "", sent[row], arrived[row])


def _may_become(kind: type, arrived: type) -> bool:
    """A subclass may become its plain JSON type, and a plain scalar an equal enum or number."""
    if arrived in (*SCALARS, list, dict) and issubclass(kind, arrived):
        return kind is not bool
    return kind in SCALARS and arrived is not bool


def _fields(kind: type) -> Iterable[str] | None:
    """The attributes that make up an object of this class; None if it is no record."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if issubclass(kind, msgspec.Struct):
        return kind.__struct_fields__
    if attributes := getattr(kind, "__attrs_attrs__", None):
        return [attribute.name for attribute in attributes]
    if is_model(kind):
        return [*getattr(kind, "model_fields", ()), "__pydantic_extra__", "__pydantic_private__"]
    return None


def _parts(value: object) -> Iterator[tuple[str, object]]:
    """What a value holds directly, each with its step of a path."""
    if (fields := _fields(type(value))) is not None:
        yield from ((f".{name}", getattr(value, name, None)) for name in fields)
    elif isinstance(value, dict):
        yield from ((f"[{key!r:.40}]", each) for key, each in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", each) for index, each in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield from (("{…}", each) for each in value)
