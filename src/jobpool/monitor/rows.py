"""Ways of reading the scoreboard."""

from collections import defaultdict
from collections.abc import Iterable

from jobpool.pool.scoreboard import Scoreboard
from jobpool.pool.worker_state import Row


def living(board: Scoreboard) -> list[Row]:
    """The workers of all generations."""
    return sorted(filter(board.alive, board.rows()), key=lambda row: (row.group, row.pid))


def by_group(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row.text("group")].append(row)
    return groups
