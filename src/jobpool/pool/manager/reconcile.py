"""The manager's decisions, as pure functions."""

import signal
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jobpool.pool.worker_state import State

FIRST_BACKOFF, LONGEST_BACKOFF = 0.1, 10.0
FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM)  # exit statuses that call for no backoff

# Who goes first when a group has too many.
LEAVING_ORDER = (State.STARTING, State.STANDBY, State.PAUSED, State.IDLE, State.LEAVING, State.BUSY)


class Member(NamedTuple):
    """A worker, as far as `reconcile` needs to know it."""

    pid: int
    group: str
    state: int


class Plan(NamedTuple):
    """How many workers to fork for each group, and which to dismiss."""

    missing: dict[str, int]
    surplus: list[int]


def reconcile(wanted: Mapping[str, int], members: Iterable[Member]) -> Plan:
    """What to fork and whom to dismiss, given the workers that have not been dismissed yet."""
    groups: defaultdict[str, list[Member]] = defaultdict(list, {name: [] for name in wanted})
    for member in members:
        groups[member.group].append(member)

    plan = Plan({}, [])
    for name, group in groups.items():
        if (count := wanted.get(name, 0)) == len(group):
            continue
        group.sort(key=lambda member: LEAVING_ORDER.index(State(member.state)))
        leaving = group[: max(0, len(group) - count)]
        if any(member.state == State.BUSY for member in leaving):
            # Those who stayed would start new jobs while the group is still over its count.
            # Fresh workers do not: they wait for a slot.
            leaving = group
        plan.surplus.extend(member.pid for member in leaving)
        if (missing := count - len(group) + len(leaving)) > 0:
            plan.missing[name] = missing
    return plan


def backoff(failures: int) -> float:
    """Seconds until the next fork, after so many failures in a row. The first is forgiven."""
    if failures <= 1:
        return 0.0
    return min(FIRST_BACKOFF * 2.0 ** min(failures - 2, 30), LONGEST_BACKOFF)
