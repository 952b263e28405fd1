"""How long recent jobs waited, from the rings that the workers keep in their rows."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from jobpool.pool.worker_state import RECENT_WAITS, Row

WINDOW = 300.0
PERCENTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99}


def recent_waits(rows: Iterable[Row], since: float) -> dict[int, list[float]]:
    """By queue code."""
    waits = defaultdict(list)
    for row in rows:
        ring = row.recent_waits[: 3 * min(row.waits_seen, RECENT_WAITS)]
        for code, wait, when in zip(ring[::3], ring[1::3], ring[2::3], strict=True):
            if when >= since:
                waits[int(code)].append(wait)
    return waits


def percentiles(waits: Sequence[float]) -> dict[str, float | None]:
    """By nearest rank, so each is a wait that some job had."""
    ordered = sorted(waits)
    return {
        name: ordered[math.ceil(share * len(ordered)) - 1] if ordered else None
        for name, share in PERCENTILES.items()
    }
