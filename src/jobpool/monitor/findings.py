"""What a survey shows to be wrong or held, in words for `status`, `health` and the log."""

import time
from collections.abc import Hashable, Mapping
from typing import Any

from jobpool.config import QueueList
from jobpool.monitor.stalls import Stalls
from jobpool.pool.engine import Stats
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.log import log

MOST_PROBLEMS = 10  # a thousand queues may stall for one cause
SETTLED = 10.0  # a problem that comes back within so many seconds is no news for the log


class Findings:
    def __init__(self) -> None:
        self._stalls = Stalls()
        self._logged: dict[Hashable, tuple[str, float]] = {}  # each with when it was last seen

    def of(self, context: Context, figures: Mapping[str, Stats]) -> dict[str, Any]:
        """`figures` are by engine."""
        manager_state, now = context.manager_state, time.monotonic()
        groups = [group for group, count in manager_state.counts.items() if count.max]
        engines = {group: manager_state.config.group(group).engine for group in groups}
        problems: dict[Hashable, str] = {
            (engine, "full"): f"{each.full}; new jobs are refused until it has room again"
            for engine, each in figures.items()
            if each.full
        }
        if manager_state.current and not manager_state.leaving:
            rows = context.generation.board.all_rows() if engines else []
            stalls = self._stalls.find(engines, figures, rows, now)
            problems |= dict(list(stalls.items())[:MOST_PROBLEMS])
            self._log(problems, now)
        pauses = [pause for each in figures.values() for pause in each.pauses]
        held = [_is_paused(group, figures.get(engine)) for group, engine in engines.items()]
        return {
            "problems": list(problems.values()),
            "pauses": [f"jobs are paused by {p.cause}; {p.remedy} lifts that" for p in pauses],
            "all_paused": bool(held) and all(held),
        }

    def _log(self, problems: Mapping[Hashable, str], now: float) -> None:
        for key, problem in problems.items():
            if key not in self._logged:
                log.warning("%s", problem)
            self._logged[key] = problem, now
        for key, (problem, seen) in list(self._logged.items()):
            if now - seen > SETTLED:
                log.info("no longer so: %s", problem)
                del self._logged[key]


def _is_paused(group: str, figures: Stats | None) -> bool:
    """Whether pauses in the store hold all of the group's queues."""
    if not (figures and figures.pauses):
        return False
    queues = QueueList.parse(group).expand(queue.name for queue in figures.queues)
    return all(any(pause.holds(queue) for pause in figures.pauses) for queue in queues)
