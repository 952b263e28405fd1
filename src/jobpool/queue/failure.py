"""A job's failure: as it is made from an exception, and as anybody's record in the failed list."""

import base64
import contextlib
import json
import re
import sysconfig
import traceback
from collections.abc import Iterator
from datetime import datetime
from functools import cache
from hashlib import sha256
from itertools import islice
from types import FrameType
from typing import Any

import msgspec

LONGEST_ERROR, LONGEST_BACKTRACE, MOST_CAUSES = 10_000, 200, 10
LONGEST_TRACEBACK = 20_000

# Ours and Ruby's in UTC, Ruby's in a zone without a name, and the start of JavaScript's.
UTC_TIME = "%Y/%m/%d %H:%M:%S UTC"
OTHER_TIMES = ("%Y/%m/%d %H:%M:%S %z", "%a %b %d %Y %H:%M:%S GMT%z")
WESTMOST_ZONE = 12 * 3600

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NULL = msgspec.Raw(b"null")


class Failure(msgspec.Struct):
    """What ended a job, as text."""

    exception: str
    error: str
    backtrace: list[str] = []  # innermost first, as in Resque
    # Only a job's record and `on_failure` hooks have these.
    exception_path: str = ""  # as `builtins.KeyError`; empty for a cause that is no exception
    traceback: str = ""  # as Python prints it

    @classmethod
    def of(cls, error: BaseException, *, in_full: bool = False) -> "Failure":
        """The backtrace goes on with those of the exceptions behind this one.

        Python's own traceback is slow to make, and so is left out unless asked for `in_full`.
        """
        message, lines = _message(error), _places(error)
        for cause in islice(_causes(error), MOST_CAUSES):
            lines += [f"caused by {headline(cause)}", *_places(cause)]
        if isinstance(error, BaseExceptionGroup):  # whose own message says only how many
            message += f", first {headline(error.exceptions[0])}"
        kind = type(error)
        was_raised = error.__traceback__ is not None
        printed = traceback_of(error) if in_full and was_raised else ""
        printed = encodable(printed[-LONGEST_TRACEBACK:])
        return cls(kind.__name__, message, lines[:LONGEST_BACKTRACE], import_path(kind), printed)

    def in_short(self) -> dict[str, Any]:
        """The fields that the failed list and a result have."""
        return {"exception": self.exception, "error": self.error, "backtrace": self.backtrace}

    @property
    def summary(self) -> str:
        """For a line of the log."""
        return f"{self.exception}: {self.error:.300}" + (f" at {self.place}" if self.place else "")

    @property
    def place(self) -> str | None:
        """The innermost in the app's own code, if there is one outside the libraries."""
        own = [
            line for line in self.backtrace if not line.startswith((*_libraries(), "caused by "))
        ]
        return next(iter(own or self.backtrace), None)


class FailureRecord(msgspec.Struct, gc=False):
    """One entry of the failed list, whoever wrote it. Any field may be missing or odd."""

    index: int  # when it was read
    raw: bytes

    @property
    def id(self) -> str:
        """Unlike the index, it stays the same when other records go."""
        return sha256(self.raw).hexdigest()[:12]

    def read(self) -> "Fields":
        return Fields(self.raw)


class Fields:
    """Each is decoded only when asked for, so the payload keeps its exact bytes."""

    def __init__(self, raw: bytes | msgspec.Raw) -> None:
        try:
            self._fields = _fields(raw)
        except (ValueError, RecursionError):
            self._fields = {}

    def __bool__(self) -> bool:
        return bool(self._fields)

    def value(self, name: str) -> Any:
        try:
            return json.loads(str(self._fields.get(name, _NULL), errors="replace"))
        except (ValueError, RecursionError):
            return None

    def text(self, name: str) -> str:
        value = self.value(name)
        return "" if value is None else str(value)

    @property
    def name(self) -> str:
        return Fields(self._fields.get("payload", _NULL)).text("class")

    @property
    def job(self) -> bytes | None:
        """As it lay in its queue."""
        if "raw_base64" in self._fields:
            with contextlib.suppress(ValueError):
                return base64.b64decode(self.text("raw_base64"))
        payload = self._fields.get("payload", _NULL)
        return None if payload == _NULL else bytes(payload)

    @property
    def failed_by(self) -> float | None:
        return failed_by(self.text("failed_at"))


def failed_by(failed_at: str) -> float | None:
    """The latest moment that the text can mean: Ruby's zone names are ambiguous."""
    if not failed_at.endswith(" UTC"):
        text = failed_at.partition(" (")[0]
        text = re.sub(r" ([-+]\d\d)$", r" \g<1>00", text)  # %z wants the minutes
        for pattern in OTHER_TIMES:
            with contextlib.suppress(ValueError):
                return datetime.strptime(text, pattern).timestamp() + 1
    try:
        local = datetime.fromisoformat(failed_at[:19].replace("/", "-") + "Z")
    except ValueError:
        return None
    return local.timestamp() + 1 + (0 if failed_at.endswith(" UTC") else WESTMOST_ZONE)


def import_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


@cache
def _libraries() -> tuple[str, str]:
    return sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Nearest first. There is no end to them if they form a ring."""
    errors = [error]
    for each in errors:
        cause = each.__cause__ if each.__suppress_context__ else each.__context__
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        behind = members or ([] if cause is None else [cause])
        errors += behind
        yield from behind


def traceback_of(error: BaseException) -> str:
    """As Python prints it, from the job on: frames are slow to print, and ours say nothing."""
    first = error.__traceback__
    while first and first.tb_next and _is_ours(first.tb_frame):
        first = first.tb_next
    return "".join(traceback.format_exception(type(error), error, first))


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("jobpool.")


def _places(error: BaseException) -> list[str]:
    """Our own frames are left out, so that even a timeout's backtrace begins in the job."""
    return [
        encodable(f"{frame.f_code.co_filename}:{line}:in {frame.f_code.co_name}")
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__)))
        if not _is_ours(frame)
    ]


def headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {_message(error):.300}"


def _message(error: BaseException) -> str:
    try:
        return encodable(str(error)[:LONGEST_ERROR])
    except Exception:
        return "(the exception could not be printed)"


def encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
