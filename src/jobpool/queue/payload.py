"""A job as it lies in Redis: Resque's `class` and `args`, and one field of ours."""

import base64
import gc
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, NoReturn

import msgspec

from jobpool.queue.comparison import path_to
from jobpool.queue.errors import LONGEST_DURATION, BadPayload

MAX_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 100

# Other tools keep only `class` and `args`, so keyword arguments travel as a last argument.
KEYWORDS = "_kwargs"
# Begins the run of a job with a record. Once that has expired, nobody need search for the job.
RECORDED = "r"

REMEDY = "pass plain JSON, or annotate a type that is converted, as in list[UUID] or a dataclass"

_SECONDS = msgspec.Meta(ge=0, le=LONGEST_DURATION)
_SCALARS = frozenset({str, int, bool, type(None)})
_SQUARED, _UNMARKED = bytes.maketrans(b"{}", b"[]"), bytes(set(range(256)) - set(b'"[]{}'))


class Encoded:
    """A value that its converter has checked and written as JSON."""

    __slots__ = ("json",)

    def __init__(self, json: bytes, what: str) -> None:
        if len(json) > MAX_BYTES:
            raise BadPayload(_too_large(what, len(json)))
        if _deeper_than(MAX_DEPTH, json):
            raise BadPayload(_too_deep(what))
        self.json = json


def plain_scalar(value: str | int | float) -> str | int | float:
    """What a subclass, such as Django's SafeString, holds, whichever methods it overrides."""
    if isinstance(value, str):
        return str.__str__(value)
    return int.__index__(value) if isinstance(value, int) else float.__float__(value)


def _encode_other(value: Encoded | str | int | float) -> object:
    return msgspec.Raw(value.json) if isinstance(value, Encoded) else plain_scalar(value)


_encode = msgspec.json.Encoder(enc_hook=_encode_other).encode


class Meta(msgspec.Struct, omit_defaults=True, frozen=True, gc=False):
    """Our bookkeeping in a job: its `jobpool` field."""

    run: str = ""  # names this enqueue, and its result
    id: str = ""  # the unique id, if one was given
    keep: Annotated[int, _SECONDS] | Annotated[float, _SECONDS] = 0  # the result
    tries: Annotated[int, msgspec.Meta(ge=0)] = 0  # attempts that failed
    deaths: int = 0  # deliveries that ended with their worker
    postponed: int = msgspec.field(default=0, name="put_off")  # for its name being unknown
    alone: bool = False  # suspected of killing a worker, so not to be run beside others
    typed: bool = False  # it has converted arguments, and must not run with them unconverted
    headers: dict[str, Any] | None = None
    cursor: str = ""  # its last checkpoint, as JSON
    batch: str = ""  # of which it is a member
    limit: str = ""  # and key, as its producer took them to be; must stay just before `at`
    at: int = -1  # microseconds on Redis's clock when it became due; must stay the last field


class Payload(msgspec.Struct, gc=False):
    """A job that has been read."""

    name: str = msgspec.field(name="class")
    args: list[Any] | None = None
    meta: Meta = msgspec.field(name="jobpool", default=Meta())

    def arguments(self) -> tuple[list[Any], dict[str, Any]]:
        args = self.args or []
        if args and type(last := args[-1]) is dict and _holds_keywords(last):
            return args[:-1], last[KEYWORDS]
        return args, {}


_OUR_FIELDS = Meta.__struct_encode_fields__
_decode = msgspec.json.Decoder(Payload).decode
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def new_run(*, recorded: bool = False) -> str:
    run = os.urandom(12).hex()
    return RECORDED + run[1:] if recorded else run


def is_run(text: str) -> bool:
    """Whether it has the form of one. `enqueue_many` adds a number to its runs.

    From 32 digits on it is taken for a user's id, such as a UUID or a digest.
    """
    return bool(re.fullmatch(f"[{RECORDED}0-9a-f][0-9a-f]{{23,30}}", text))


def milliseconds(keep: float) -> int:
    return math.ceil(keep * 1000)


def write(name: str, args: Sequence[Any], kwargs: Mapping[str, Any], meta: Meta) -> bytes:
    """A new job, with its due time left open for Redis. `meta.at` must be 0."""
    if not _SCALARS.issuperset(map(type, args)):
        for position, value in enumerate(args, 1):
            check(value, f"argument {position} of {name}")
    for keyword, value in kwargs.items():
        if type(value) not in _SCALARS:
            check(value, f"argument {keyword!r} of {name}")
    if kwargs or (args and type(args[-1]) not in _SCALARS and _may_be_read_as_keywords(args[-1])):
        args = [*args, {KEYWORDS: kwargs}]
    return leave_open(encode({"class": name, "args": args, "jobpool": meta}, name))


def rewrite(raw: bytes, meta: Meta) -> bytes:
    """A readable job with other bookkeeping. Unknown fields, in that too, keep their bytes."""
    fields = _fields(raw)
    stored = _fields(fields.pop("jobpool", b"{}"))
    unknown = {name: text for name, text in stored.items() if name not in _OUR_FIELDS}
    known = msgspec.to_builtins(meta)
    last = {name: known.pop(name) for name in ("limit", "at") if name in known}
    return _encode({**fields, "jobpool": known | unknown | last})


def recorded_beside(placeholder: object, raw: bytes) -> dict[str, object]:
    """For a failure's record: dashboards need the shape of a job, and a retry the real bytes."""
    return {"payload": placeholder, "raw_base64": base64.b64encode(raw).decode()}


def read(raw: bytes) -> Payload:
    if len(raw) > MAX_BYTES + 1024:  # with room for bookkeeping added since the enqueue
        raise BadPayload(_too_large("the job", len(raw)))
    try:
        payload = _decode(raw if raw.isascii() else raw.decode())
        may_be_deep = len(raw) > 2 * MAX_DEPTH and raw.count(b"[") + raw.count(b"{") > MAX_DEPTH
        if not (may_be_deep and _too_nested(raw, payload)):
            return payload
    except RecursionError:
        pass
    except ValueError as error:
        raise BadPayload(f'the job is not JSON like {{"class": …, "args": […]}}: {error}') from None
    raise BadPayload(_too_deep("the job"))


def encode(value: object, what: str) -> bytes:
    try:
        encoded = _encode(value)
    except ValueError as error:  # a lone surrogate, or an integer of thousands of digits
        raise BadPayload(f"{what} cannot be written as JSON: {error}") from None
    if len(encoded) > MAX_BYTES:
        raise BadPayload(_too_large(what, len(encoded)))
    return encoded


def check(value: object, what: str, remedy: str = REMEDY) -> None:
    """Refuse a value that would not come out of JSON as it went in.

    Tuples become lists, and subclasses of JSON's types become those types.
    """
    if type(value) in _SCALARS:
        return

    def refuse(item: object, problem: str) -> NoReturn:
        place = path_to(value, item)
        raise BadPayload(f"{what} holds {problem}{place}, which JSON would change; {remedy}")

    level: list[Any] = [value]
    items = 0
    for _ in range(MAX_DEPTH + 1):
        dicts, lists = [], []
        for item in level:
            if (kind := type(item)) in _SCALARS:
                continue
            if kind is dict:
                dicts.append(item)
            elif kind is list:
                lists.append(item)
            elif isinstance(item, float):
                if not math.isfinite(item):
                    problem = f"holds {item}{path_to(value, item)}, which JSON lacks"
                    raise BadPayload(f"{what} {problem}; pass None or text")
            elif isinstance(item, (list, tuple)):
                lists.append(item if kind is tuple else [*item])
            elif isinstance(item, dict) and _shows_what_it_stores(item):
                dicts.append(dict(item.items()))
            elif not isinstance(item, (str, int, Encoded)):
                refuse(item, f"a value of type {kind.__name__}")
        if not (containers := dicts + lists):
            return
        for key in set().union(*dicts):  # records share their keys
            if not isinstance(key, str):
                holder = next(each for each in dicts if key in each)
                refuse(holder, f"a dict key of type {type(key).__name__}")
        items += sum(map(len, containers))
        if items > MAX_BYTES // 2:  # a list that holds itself twice ends here
            raise BadPayload(f"{what} is larger than the limit of {MAX_BYTES >> 20} MiB")
        level = gc.get_referents(*containers)  # all their members, in one call
    raise BadPayload(_too_deep(what))


def _shows_what_it_stores(item: dict[Any, Any]) -> bool:
    """A QueryDict does not, nor an OrderedDict after `move_to_end`."""
    return list(item.items()) == list(dict.items(item))


def _too_nested(raw: bytes, payload: Payload) -> bool:
    """Of the other fields as of the arguments: they go into records that dashboards must read."""
    if not _deeper_than(MAX_DEPTH, raw):  # then neither is any part of it
        return False
    args, kwargs = payload.arguments()
    others = [text for name, text in _fields(raw).items() if name != "args"]
    return _deeper_than(MAX_DEPTH + 1, _encode([*args, *kwargs.values(), *others]))


def _deeper_than(limit: int, json: bytes) -> bool:
    """Peels off the innermost brackets, which is quicker than a walk in Python."""
    marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_SQUARED, _UNMARKED)
    brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])  # those outside strings
    for _ in range(limit):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def _may_be_read_as_keywords(value: object) -> bool:
    if isinstance(value, dict):
        return len(value) == 1 and isinstance(value.get(KEYWORDS), dict)
    return isinstance(value, Encoded) and value.json.startswith(b'{"%s":' % KEYWORDS.encode())


def _holds_keywords(value: dict[str, Any]) -> bool:
    return len(value) == 1 and type(value.get(KEYWORDS)) is dict


def leave_open(encoded: bytes) -> bytes:
    return encoded[: -len(b"0}}")]


def _too_large(what: str, size: int) -> str:
    return f"{what} has {size:,} bytes, over the limit of {MAX_BYTES >> 20} MiB; pass a reference"


def _too_deep(what: str) -> str:
    return f"{what} is nested deeper than the limit of {MAX_DEPTH} levels"
