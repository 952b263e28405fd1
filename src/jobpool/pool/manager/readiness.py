"""When a new crew counts as ready. Each judge raises Refused once it plainly will not be."""

from jobpool.pool.control import Refused
from jobpool.pool.manager.crew import Crew, Setback

TRIES_FOR_A_WAITING_CALLER = 3


def at_first_start(crew: Crew, *, caller_waits: bool) -> bool:
    """With nothing to fall back on, the groups that work go ahead without those that do not."""
    for group, setback in crew.setbacks.items():
        if setback.of_store:
            raise _refusal(group, setback)
    lacking = crew.lacking()
    if not lacking or any(group not in crew.setbacks for group in lacking):
        return not lacking
    if crew.ready_counts():
        return True
    worst = min(lacking, key=lambda group: crew.setbacks[group].failures)
    if caller_waits and crew.setbacks[worst].failures >= TRIES_FOR_A_WAITING_CALLER:
        raise _refusal(worst, crew.setbacks[worst])
    return False


def in_swap(crew: Crew) -> bool:
    if cause := crew.store_trouble():
        raise Refused(f"the new workers cannot reach their store: {cause}")
    return _flawless(crew, excused=set())


def in_reload(crew: Crew, old: Crew) -> bool:
    """A group that cannot start under the old config either is not the new one's fault."""
    ready = old.ready_counts()
    return _flawless(crew, excused={group for group in old.setbacks if not ready[group]})


def _flawless(crew: Crew, excused: set[str]) -> bool:
    for group, setback in crew.setbacks.items():
        if group not in excused:
            raise _refusal(group, setback)
    return excused.issuperset(crew.lacking())


def _refusal(group: str, setback: Setback) -> Refused:
    return Refused(f"the workers of {group} do not start: {setback.cause}")
