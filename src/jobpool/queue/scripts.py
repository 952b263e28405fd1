"""The Lua scripts, read at import: a deploy may delete this release's files later."""

import re
from functools import cache, lru_cache
from hashlib import sha1
from pathlib import Path
from typing import NamedTuple

from jobpool.queue.keys import Keys

FOLDER = Path(__file__).with_name("lua")
# One that begins at the margin, and ends on the same line or at the margin.
FUNCTION = re.compile(
    r"^(local function (\w+)\((?:[^\n]* end|.*?\nend))$", re.MULTILINE | re.DOTALL
)


class Script(NamedTuple):
    """A script's text, and the digest by which Redis knows it."""

    source: bytes
    sha: str


class Deferred(NamedTuple):
    """Files that run only when a script calls the function named as the last, for its value."""

    files: tuple[str, ...]


class _Piece(NamedTuple):
    """A function's definition, or other code."""

    text: str
    words: frozenset[str] = frozenset()
    defines: str = ""


def script(*parts: str | Path | Deferred) -> Script:
    """Join files into one script. Redis has no `require`, so shared parts are named first.

    Lua defines every function anew in each run, so those that nothing calls are left out.
    """
    kept, used = [], {""}
    for piece in reversed([piece for part in ("common", *parts) for piece in _pieces(part)]):
        if piece.defines in used:
            kept.append(piece.text)
            used |= piece.words
    return _of("".join(reversed(kept)).encode())


@lru_cache(8)
def with_rules(claim: Script, rules: bytes) -> Script:
    """A script that includes rules.lua, with an app's rules in its text."""
    escaped = re.sub(rb"\W", lambda byte: b"\\%03d" % ord(byte[0]), rules)
    return _of(claim.source.replace(b"local rules = ''", b"local rules = '%s'" % escaped))


def _of(source: bytes) -> Script:
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


@cache
def _pieces(part: str | Path | Deferred) -> list[_Piece]:
    if isinstance(part, Deferred):
        name = part.files[-1]
        return [
            _Piece(f"local _{name}\nlocal function {name}() _{name} = _{name} or (function()\n"),
            *(piece for file in part.files for piece in _pieces(file)),
            _Piece(f"end)() return _{name} end\n"),
        ]
    names = vars(Keys(""))
    code = re.sub(r"(?m)^ *--.*", "", (FOLDER / f"{part}.lua").read_text())
    code = re.sub(r"\bKEY\.(\w+)", lambda key: f"(prefix .. '{names[key[1]]}')", code)
    split = FUNCTION.split(code)  # other code, a definition, its name, other code, ...
    found = [(split[0], "")]
    for definition, name, rest in zip(split[1::3], split[2::3], split[3::3], strict=True):
        found += [(definition, name), (rest, "")]
    return [_Piece(text, frozenset(re.findall(r"\w+", text)), name) for text, name in found]


PUSH = ("records", "parking", "push")  # after a format
_RESQUE = ("format", "resque")
_PUSHING = (*_RESQUE, *PUSH)
CANCELLING = (*PUSH, "batches", "endings", "budget", "cancelling")  # likewise
_CANCELLING = (*_RESQUE, *CANCELLING)

ENQUEUE = script(*_RESQUE, "push", "enqueue")
ENQUEUE_TRACKED = script(*_CANCELLING, "enqueue_tracked")
CANCEL = script(*_CANCELLING, "cancel")
SEARCH = script(*_CANCELLING, "search")
SEARCH_LANES = script(*_CANCELLING, "search_lanes")
END_ORPHANS = script(*_CANCELLING, "end_orphans")
BATCH_STEPS = script(*_CANCELLING, "batch_steps")
LIST_BATCHES = script(*_CANCELLING, "list_batches")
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
WAKE_LANES = script("format", "parking", "wake_lanes")
MISDIRECTED = script("misdirected")
READ_PAGE = script("budget", "read_page")
LIST_RUNS = script("budget", "list_runs")
HAS_DELAYED = script("budget", "has_delayed")
HDEL_IF_EQUAL = script("hdel_if_equal")
