"""When a new crew counts as ready. Each judge raises Refused once it plainly will not be."""

from jobpool.pool.control import Refused
from jobpool.pool.manager.crew import BootFailure, WorkerSet

TRIES_FOR_A_WAITING_CALLER = 3


def at_first_start(crew: WorkerSet, *, caller_waits: bool) -> bool:
    """With nothing to fall back on, the groups that work go ahead without those that do not."""
    for group, failure in crew.boot_failures.items():
        if failure.of_store:
            raise _refusal(group, failure)
    lacking = crew.lacking()
    if not lacking or any(group not in crew.boot_failures for group in lacking):
        return not lacking
    if crew.ready_counts():
        return True
    worst = min(lacking, key=lambda group: crew.boot_failures[group].failures)
    if caller_waits and crew.boot_failures[worst].failures >= TRIES_FOR_A_WAITING_CALLER:
        raise _refusal(worst, crew.boot_failures[worst])
    return False


def in_swap(crew: WorkerSet) -> bool:
    if cause := crew.store_trouble():
        raise Refused(f"the new workers cannot reach their store: {cause}")
    return _flawless(crew, excused=set())


def in_reload(crew: WorkerSet, old: WorkerSet) -> bool:
    """A group that cannot start under the old config either is not the new one's fault."""
    ready = old.ready_counts()
    return _flawless(crew, excused={group for group in old.boot_failures if not ready[group]})


def _flawless(crew: WorkerSet, excused: set[str]) -> bool:
    for group, failure in crew.boot_failures.items():
        if group not in excused:
            raise _refusal(group, failure)
    return excused.issuperset(crew.lacking())


def _refusal(group: str, failure: BootFailure) -> Refused:
    return Refused(f"the workers of {group} do not start: {failure.cause}")
