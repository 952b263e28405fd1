"""The Lua scripts, read at import: a deploy may delete this release's files later."""

from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

FOLDER = Path(__file__).with_name("lua")


class Script(NamedTuple):
    source: bytes
    sha: str


def script(*names: str, folder: Path = FOLDER) -> Script:
    """Join files into one script. Redis has no `require`, so shared parts are named first."""
    source = b"\n".join((folder / f"{name}.lua").read_bytes() for name in ("common", *names))
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


ENQUEUE = script("push", "enqueue")
TICK = script("push", "tick")
SCHEDULES = script("schedules")
PROMOTE = script("budget", "promote")
STEP = script("workers", "step")
SETTLE = script("workers", "settle")
BEAT = script("workers", "beat")
REMOVE = script("budget", "remove")
MISDIRECTED = script("misdirected")
PAGE = script("budget", "page")
SIGHT = script("budget", "sight")
HAS_DELAYED = script("budget", "has_delayed")
STRIKE = script("strike")
