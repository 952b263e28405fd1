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
CRON_FIRE = script("push", "cron_fire")
CRON_REGISTER = script("cron_register")
PROMOTE = script("budget", "promote")
ACK_AND_CLAIM = script("workers", "ack_and_claim")
SETTLE = script("workers", "settle")
HEARTBEAT = script("workers", "heartbeat")
REMOVE_FAILURES = script("budget", "remove_failures")
MISDIRECTED = script("misdirected")
READ_PAGE = script("budget", "read_page")
LIST_RUNS = script("budget", "list_runs")
HAS_DELAYED = script("budget", "has_delayed")
HDEL_IF_EQUAL = script("hdel_if_equal")
