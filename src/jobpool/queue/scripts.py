"""The Lua scripts, read at import: a deploy may delete this release's files later."""

import re
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

from jobpool.queue.keys import Keys

FOLDER = Path(__file__).with_name("lua")


class Script(NamedTuple):
    """A script's text, and the digest by which Redis knows it."""

    source: bytes
    sha: str


class Deferred(NamedTuple):
    """Files that run only once a script calls the function named as the last, whose value it gives.

    Lua defines every function anew in each run of a script, which tiny jobs would pay for.
    """

    files: tuple[str, ...]


def _text(part: str | Path | Deferred) -> str:
    if not isinstance(part, Deferred):
        return (FOLDER / f"{part}.lua").read_text()
    name, body = part.files[-1], "\n".join(map(_text, part.files))
    return (
        f"local _{name}\n"
        f"local function {name}() _{name} = _{name} or (function()\n{body}end)() return _{name} end"
    )


def script(*parts: str | Path | Deferred) -> Script:
    """Join files into one script. Redis has no `require`, so shared parts are named first."""
    text = "\n".join(map(_text, ("common", *parts)))
    names = vars(Keys(""))
    source = re.sub(r"\bKEY\.(\w+)", lambda key: f"(prefix .. '{names[key[1]]}')", text).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


PUSH = ("records", "parking", "push")  # after a format
_RESQUE = ("format", "resque")
_PUSHING = (*_RESQUE, *PUSH)
CANCELLING = (*PUSH, "batches", "endings", "budget", "cancelling")  # likewise
_CANCELLING = (*_RESQUE, *CANCELLING)

ENQUEUE = script(*_RESQUE, "push", "enqueue")  # it calls nothing of records.lua
ENQUEUE_TRACKED = script(*_CANCELLING, "enqueue_tracked")
CANCEL = script(*_CANCELLING, "cancel")
SEARCH = script(*_CANCELLING, "search")
SEARCH_LANES = script(*_CANCELLING, "search_lanes")
END_ORPHANS = script(*_CANCELLING, "end_orphans")
BATCH_STEPS = script(*_CANCELLING, "batch_steps")
CHECKPOINT = script("checkpoint")
FIND = script(*_RESQUE, "records", "find")
READ_RECORD = script("read_record")
PROGRESS = script("progress")
CRON_FIRE = script(*_PUSHING, "cron_fire")
CRON_REGISTER = script("cron_register")
PROMOTE_FOREIGN = script(*_PUSHING, "budget", "promote_foreign")
PAUSE = script("pause")
COPY_PAUSES = script("copy_pauses")
READ_LIMITS = script("parking", "headroom", "budget", "read_limits")
WAKE_LANES = script("wake_lanes")
MISDIRECTED = script("misdirected")
READ_PAGE = script("budget", "read_page")
LIST_RUNS = script("budget", "list_runs")
HAS_DELAYED = script("budget", "has_delayed")
HDEL_IF_EQUAL = script("hdel_if_equal")
STORE_STATS = script("format", "store_stats")
