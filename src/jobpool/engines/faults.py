"""What the engines do alike when jobs cannot start, and when a host has gone silent."""

from collections import Counter
from collections.abc import Callable, Collection

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 2.0
SILENT = "went silent with its host"  # completes "the worker ..."


def backoff(last: float) -> float:
    """The wait that follows one of `last` seconds, which is 0 at first."""
    return min(2 * last or FIRST_BACKOFF, LONGEST_BACKOFF)


def in_doubt(silent: Collection[str], host_of: Callable[[str], str]) -> set[str]:
    """Those of these busy workers whose host went silent under another one's job too."""
    busy = Counter(map(host_of, silent))
    return {name for name in silent if busy[host_of(name)] > 1}


def exit_status(error: BaseException | None) -> int:
    """As Python would end a program that raised this, if anything."""
    status = error.code if isinstance(error, SystemExit) else int(error is not None)
    return status if isinstance(status, int) else int(status is not None)
