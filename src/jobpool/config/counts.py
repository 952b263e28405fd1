"""How many workers each group has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from jobpool.config.errors import ConfigError, located, quoted
from jobpool.config.queue_list import QueueList

MAX_GROUP_WORKERS = 1000
MAX_POOL_WORKERS = 2000

_COUNT = re.compile(r"([0-9]{1,30})(?: *\.\. *([0-9]{1,30}))?")


@dataclass(frozen=True)
class Count:
    """A number of workers, or a range for autoscaling."""

    min: int
    max: int

    def __str__(self) -> str:
        return str(self.min) if self.min == self.max else f"{self.min}..{self.max}"


def parse_count(value: object) -> Count:
    """Read 4, "4" or "1..4"."""
    text = str(value).strip()
    match = _COUNT.fullmatch(text)
    if not match:
        problem = f"{quoted(text)} is not a count" if text else "the count is missing"
        raise ConfigError(f"{problem}; write a whole number such as 0 or 2, or a range like 1..4")
    low, high = int(match[1]), int(match[2] or match[1])
    if low > high:
        raise ConfigError(f"the range {text} runs backwards; write {high}..{low}")
    if high > MAX_GROUP_WORKERS:
        raise ConfigError(f"{high} workers are too many; a group has at most {MAX_GROUP_WORKERS}")
    return Count(low, high)


def parse_counts(mapping: object) -> dict[str, Count]:
    """Read what a config loader returned."""
    if not isinstance(mapping, Mapping):
        raise ConfigError(
            f"expected a mapping such as {{'high,low': 2}}, not {type(mapping).__name__}"
        )
    counts: dict[str, Count] = {}
    for key, value in mapping.items():
        if not isinstance(key, str):
            raise ConfigError(f"a queue list is a str such as 'high,low', not {type(key).__name__}")
        name = QueueList.parse(key).name
        with located(quoted(name)):
            if name in counts:
                raise ConfigError("this queue list is given twice; keep one")
            counts[name] = parse_count(value)
    check_total(counts)
    return counts


def check_total(counts: Mapping[str, Count]) -> None:
    total = sum(count.max for count in counts.values())
    if total > MAX_POOL_WORKERS:
        raise ConfigError(
            f"the counts add up to {total} workers; a pool has at most {MAX_POOL_WORKERS}"
        )
