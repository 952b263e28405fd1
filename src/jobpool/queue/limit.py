"""`Limit`, and how it applies to a job: the key of each call, and the rules of a claim."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha1
from typing import Any
from urllib.parse import quote

import msgspec

from jobpool.queue.errors import BadPayload
from jobpool.queue.payload import Encoded, plain_scalar
from jobpool.queue.signature import Signature

LONGEST_NAME = 200
LONGEST_KEY = 100  # bytes; turns.lua makes the same keys
MOST = 1_000_000  # in a period or at a time; Redis keeps an item for each
LONGEST_PERIOD = 366 * 86400

_UNITS = {
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    "ms": 0.001,
}
_RATE = re.compile(r"\s*(\d{1,20})\s*/\s*(\d{1,20}(?:\.\d+)?)?\s*([a-z]+)\s*", re.ASCII)


@dataclass(frozen=True)
class Limit:
    """A bound, across all pools, on the jobs that are given it as `limit=`.

    At most `rate` of them start in any such period, as in "10/s" or "100/15m", and at most
    `running` run at a time. `per` names an argument: each of its values has an allowance of its
    own, and they are served in turn.
    """

    name: str
    _: KW_ONLY
    rate: str | None = field(default=None, compare=False)
    running: int | None = None
    per: str | None = None
    count: int = field(init=False, repr=False)  # of the rate; 0 if there is none
    period: int = field(init=False, repr=False)  # microseconds

    def __post_init__(self) -> None:
        name, running, per = self.name, self.running, self.per
        if not isinstance(name, str):
            raise TypeError(f"a limit's name must be a str, not {name!r}")
        if not 0 < len(name) <= LONGEST_NAME or not name.isprintable():
            problem = f"must be 1 to {LONGEST_NAME} printable characters: {name[:50]!r}"
            raise ValueError(f"a limit's name {problem}")
        if running is not None and (type(running) is not int or not 0 < running <= MOST):
            problem = f"running must be a whole number from 1 to {MOST:,}, not {running!r}"
            raise ValueError(f"limit {name}: {problem}")
        if per is not None and not (isinstance(per, str) and per.isidentifier()):
            problem = f'per must be the name of one argument, as in per="tenant", not {per!r}'
            raise ValueError(f"limit {name}: {problem}")
        count, period = (0, 0) if self.rate is None else self._read_rate()
        object.__setattr__(self, "count", count)
        object.__setattr__(self, "period", period)

    def _read_rate(self) -> tuple[int, int]:
        match = isinstance(self.rate, str) and _RATE.fullmatch(self.rate.lower())
        if not match or match[3] not in _UNITS:
            form = 'a whole number of jobs in a period, as in "10/s", "1/2s", "100/15m" or "5000/d"'
            raise ValueError(f"limit {self.name}: rate must be {form}, not {self.rate!r}")
        count, seconds = int(match[1]), float(match[2] or 1) * _UNITS[match[3]]
        if not (0 < count <= MOST and 0.001 <= seconds <= LONGEST_PERIOD):
            bounds = f"1 to {MOST:,} jobs, in a period from 1 ms to a year"
            raise ValueError(f"limit {self.name}: rate must be {bounds}, not {self.rate!r}")
        return count, round(seconds * 1e6)


class Rule:
    """A limit as it applies to one job."""

    def __init__(self, job: str, limit: Limit, signature: Signature | None = None) -> None:
        if not isinstance(limit, Limit):
            raise TypeError(
                f'{job}: limit must be as in jobpool.Limit("name", rate="10/s"), not {limit!r}'
            )
        self.job, self.limit, self._signature = job, limit, signature
        self._start = f"{escape(limit.name)}/" + (f"{escape(limit.per)}=" if limit.per else "")
        self._position, self._default = 0, ""  # from 1; 0 if it is only ever a keyword
        if limit.per and signature:
            self._find_argument(limit.per, signature)
        parts = (job, self._start, limit.count, limit.period, limit.running or 0, limit.per or "")
        self.line = "\t".join(map(str, (*parts, self._position, self._default)))

    def allowance(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Names the limit and the key of a call, whose arguments are ready for a payload."""
        if not (per := self.limit.per):
            return self._start
        if per in kwargs:
            value = kwargs[per]
        elif self._signature and not self._signature.knows_positions(len(args), kwargs):
            raise TypeError(
                f"{self.job}: pass {per} by keyword. Its limit needs that argument, and a "
                "decorator hides which position it has"
            )
        elif 0 < self._position <= len(args):
            value = args[self._position - 1]
        else:
            return self._start + self._default
        if (key := _key(value)) is None:
            raise BadPayload(
                f"argument {per!r} of {self.job} is the key of limit {self.limit.name}, so it must "
                "be one value, such as a text, a number or a UUID"
            )
        return self._start + key

    def _find_argument(self, per: str, signature: Signature) -> None:
        parameters = signature.parameters
        named = [
            name
            for name, each in parameters.items()
            if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
        ]
        if per not in named:
            if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
                raise ValueError(
                    f"{self.job} has no argument {per!r}, which limit {self.limit.name} names as "
                    f"per=; it has {', '.join(named) or 'none'}"
                )
            return
        parameter = parameters[per]
        if parameter.kind is not inspect.Parameter.KEYWORD_ONLY:
            self._position = named.index(per) + 1
        if parameter.default is not inspect.Parameter.empty:
            plain = msgspec.to_builtins(parameter.default, enc_hook=lambda other: [])
            self._default = _key(plain) or ""


class Rules:
    """The limits of an app's jobs. They are part of a worker's claim, so its code decides."""

    def __init__(self) -> None:
        self.by_job: dict[str, Rule] = {}
        self.by_limit: dict[str, list[Rule]] = {}  # by its name
        self.known: set[str] = set()  # all jobs, those without a limit too
        self.text = b""  # as the claim reads them

    def add(self, job: str, limit: Limit | None, signature: Signature | None = None) -> Rule | None:
        """Give a job this limit, or none."""
        self.known.add(job)
        self._remove(job)
        if limit is None:
            return None
        rule = Rule(job, limit, signature)
        sharing = self.by_limit.setdefault(limit.name, [])
        if sharing and (other := sharing[0]).limit != limit:
            raise ValueError(
                f"{job} has {limit}, but {other.job} has {other.limit}; jobs that share a "
                "limit's name share the limit, so give both the same or rename one"
            )
        sharing.append(rule)
        self.by_job[job] = rule
        self.text += f"\n{rule.line}".encode()
        return rule

    def _remove(self, job: str) -> None:
        if rule := self.by_job.pop(job, None):
            self.by_limit[rule.limit.name].remove(rule)
            if not self.by_limit[rule.limit.name]:
                del self.by_limit[rule.limit.name]
            self.text = "".join(f"\n{each.line}" for each in self.by_job.values()).encode()


def escape(text: str | bytes) -> str:
    """As it stands in the names of keys in Redis."""
    return quote(text, safe="")


def _key(value: object) -> str | None:
    """Equal for values that are written alike, such as 7 and "7". None if it is not one value."""
    if isinstance(value, Encoded):
        value = msgspec.json.decode(value.json)
    if value is None or isinstance(value, bool):
        return msgspec.json.encode(value).decode()
    if not isinstance(value, str | int | float):
        return None
    value = plain_scalar(value)
    if isinstance(value, float):
        value = f"{value:.0f}" if value.is_integer() else f"{value:.17g}"
    key = str(value).encode(errors="replace")
    if len(key) > LONGEST_KEY:
        key = key[: LONGEST_KEY - 40] + sha1(key, usedforsecurity=False).hexdigest().encode()
    return escape(key)
