"""A group's queue list: names, globs and exclusions, by Resque's rules."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

from jobpool.config.errors import ConfigError, quoted

MAX_NAME_BYTES = 1000

_WILDCARD = re.compile(r"[*?\[]")
_GLOB_TOKEN = re.compile(r"\\.|\[[!^]?+(?:\\.|[^\]\\])+\]|.")
_SET_MEMBER = re.compile(r"\\?(.)(?:-\\?(.))?")


@dataclass(frozen=True)
class QueueList:
    """The queues that a group serves, first to last."""

    name: str
    patterns: tuple[str, ...]
    exclusions: tuple[str, ...]

    @classmethod
    @lru_cache(maxsize=1024)
    def parse(cls, text: str) -> Self:
        entries = [entry for part in text.split(",") if (entry := part.strip(" \t"))]
        name = ",".join(entries)
        if not name.isprintable():
            raise ConfigError(f"{quoted(name)} holds a control or invisible character; remove it")
        if len(name.encode()) > MAX_NAME_BYTES:
            raise ConfigError(
                f"{quoted(name)} is longer than {MAX_NAME_BYTES} bytes; shorten it with a glob"
            )
        queues = cls(
            name,
            patterns=tuple(entry for entry in entries if entry[0] != "!"),
            exclusions=tuple(entry[1:].lstrip() for entry in entries if entry[0] == "!"),
        )
        for pattern in queues.patterns + queues.exclusions:
            _compile(pattern)  # so that a bad glob fails here, not in a worker
        if not queues.has_globs and not queues.expand(()):
            raise ConfigError(
                f'{quoted(name)} leaves no queue to serve; write a list such as "high,low" '
                'or "*,!low"'
            )
        return queues

    @property
    def has_globs(self) -> bool:
        """Whether `expand` depends on which queues exist."""
        return any(map(_WILDCARD.search, self.patterns))

    def expand(self, known: Iterable[str]) -> list[str]:
        """The queues to serve, first to last.

        Unlike Resque, this keeps a plain name that is not in `known`: a bare RPUSH makes a job
        without registering its queue.
        """
        known = sorted(known)
        matches = dict.fromkeys(
            queue
            for pattern in self.patterns
            for queue in (known if _WILDCARD.search(pattern) else [pattern])
            if _matches(queue, [pattern])
        )
        return [queue for queue in matches if not _matches(queue, self.exclusions)]

    def serves(self, queue: str) -> bool:
        return _matches(queue, self.patterns) and not _matches(queue, self.exclusions)


def _matches(queue: str, patterns: Iterable[str]) -> bool:
    return any(_compile(pattern).fullmatch(queue) for pattern in patterns)


@lru_cache(maxsize=1024)
def _compile(pattern: str) -> re.Pattern[str]:
    """Ruby's File.fnmatch. Python's fnmatch lacks escapes, [^a] and the rule on leading dots."""
    if not _WILDCARD.search(pattern):
        return re.compile(re.escape(pattern))
    runs = [""]  # what stands between the stars
    for token in _GLOB_TOKEN.findall(pattern):
        if token == "*":
            runs.append("")
        else:
            runs[-1] += _one_character(token, pattern)
    no_dot = r"(?!\.)" if _WILDCARD.match(pattern) else ""
    # Atomic groups: no number of stars makes a match backtrack.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    end = f".*{runs[-1]}" if len(runs) > 1 else ""
    return re.compile(no_dot + runs[0] + middle + end, re.DOTALL)


def _one_character(token: str, pattern: str) -> str:
    if token == "?":
        return "."
    if token[0] != "[":
        return re.escape(token[-1])
    negated = token.startswith(("[!", "[^"))
    spans = [(low, high or low) for low, high in _SET_MEMBER.findall(token[1 + negated : -1])]
    if not spans or any(low > high for low, high in spans):
        raise ConfigError(
            f"{quoted(pattern)} has a broken [set]; write one like [a-z], or \\[ for a bracket"
        )
    members = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in spans)
    return f"[{'^' * negated}{members}]"
