"""One entry of the failed list, whoever wrote it. Any field may be missing or of another type."""

import base64
import contextlib
import json
import re
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

import msgspec

# Ours and Ruby's in UTC, Ruby's in a zone without a name, and the start of JavaScript's.
UTC_TIME = "%Y/%m/%d %H:%M:%S UTC"
OTHER_TIMES = ("%Y/%m/%d %H:%M:%S %z", "%a %b %d %Y %H:%M:%S GMT%z")
WESTMOST_ZONE = 12 * 3600

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NULL = msgspec.Raw(b"null")


class FailureRecord(msgspec.Struct, gc=False):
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
        """The latest moment that `failed_at` can mean: Ruby's zone names are ambiguous."""
        text = self.text("failed_at").partition(" (")[0]
        text = re.sub(r" ([-+]\d\d)$", r" \g<1>00", text)  # %z wants the minutes
        with contextlib.suppress(ValueError):
            return datetime.strptime(text, UTC_TIME).replace(tzinfo=UTC).timestamp() + 1
        for pattern in OTHER_TIMES:
            with contextlib.suppress(ValueError):
                return datetime.strptime(text, pattern).timestamp() + 1
        with contextlib.suppress(ValueError):
            local = datetime.fromisoformat(text[:19].replace("/", "-"))
            return local.replace(tzinfo=UTC).timestamp() + 1 + WESTMOST_ZONE
        return None
