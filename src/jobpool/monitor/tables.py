"""A status in words and tables, for `status`, `top` and the log. Users' text is made printable."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from jobpool.config import Count
from jobpool.monitor.status import GroupStatus, QueueStatus, Status, WorkerStatus
from jobpool.pool.processes import printable

NONE = "-"
MOST_EMPTY_QUEUES = 8
WIDEST_PADDING = 48  # one long name must not push all other rows off the screen


class Table(NamedTuple):
    """Text in rows and columns, for `status` and `top` to lay out each in its way."""

    columns: Sequence[str]  # a leading ">" aligns one to the right
    rows: Sequence[Sequence[str]]


def duration(seconds: float | None, *, at_least: bool = False) -> str:
    if seconds is None:
        return NONE
    if at_least:
        return f">={duration(seconds)}"
    for unit, length, part, part_length in (("d", 86400, "h", 3600), ("h", 3600, "m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}{seconds % length // part_length:02.0f}{part}"
    if seconds >= 60:
        return f"{seconds // 60:.0f}m{int(seconds % 60):02}s"
    return f"{seconds:.1f}s" if seconds >= 1 else f"{seconds * 1000:.{int(seconds < 0.01)}f}ms"


def size(count: int | None) -> str:
    if count is None:
        return NONE
    return f"{count / 2**30:.1f}GiB" if count >= 2**30 else f"{count / 2**20:.1f}MiB"


def headline(status: Status) -> str:
    name = " ".join(filter(None, (status.appname or "pool", status.environment)))
    paused = status.paused or status.paused_in_store
    phase = "paused" if paused and status.phase == "running" else status.phase
    uptime = f", up {duration(status.uptime)}" if status.uptime else ""
    verdict = "healthy" if status.healthy else "UNHEALTHY"
    return printable(f"{name}: {phase}, {verdict} (manager {status.pid}{uptime})")


def totals(status: Status) -> str:
    memory = status.memory
    text = f"memory {size(memory.used)}, {size(memory.saved)} saved by sharing"
    if memory.unmeasured:
        text += f" ({memory.unmeasured} processes not measured)"
    if status.failed is None:
        return text
    return f"{status.delayed:,} delayed, {status.failed:,} failed; {text}"


def groups(listed: Sequence[GroupStatus]) -> Table:
    return table(
        ("GROUP", "ENGINE", ">COUNT", ">READY", ">BUSY", ">DONE", ">FAILED", ">DEATHS"),
        [
            (
                *(group.name, group.engine),
                f"{Count(group.min, group.max)}{' (by hand)' * group.scaled}",
                *(f"{group.ready}/{group.wanted}", group.busy),
                *(group.jobs["succeeded"], group.jobs["failed"], group.deaths),
            )
            for group in listed
        ],
    )


def queues(listed: Sequence[QueueStatus]) -> Table:
    return table(
        ("QUEUE", ">WAITING", ">OLDEST", ">WAIT p50", ">p90", ">p99", "SERVED BY"),
        [
            (
                *(queue.name, queue.waiting),
                duration(queue.oldest, at_least=queue.lower_bound),
                *(
                    duration(wait, at_least=queue.wait.lower_bound)
                    for wait in (queue.wait.p50, queue.wait.p90, queue.wait.p99)
                ),
                "; ".join(queue.groups) or "no group",
            )
            for queue in listed
        ],
    )


def workers(listed: Sequence[WorkerStatus]) -> Table:
    return table(
        (">PID", "GROUP", "STATE", ">MEMORY", ">JOBS", ">FOR", "JOB"),
        [
            (
                *(str(worker.pid), worker.group, _state(worker), size(worker.memory)),
                *(worker.jobs, duration(worker.running_for), _job(worker)),
            )
            for worker in listed
        ],
    )


def caption(worker: WorkerStatus) -> str:
    job = f" in {_job(worker)} for {duration(worker.running_for)}" if worker.running else ""
    return printable(f"worker {worker.pid} of {worker.group}: {_state(worker)}{job}")


def as_text(status: Status) -> Iterator[str]:
    yield headline(status)
    yield from (f"problem: {printable(problem)}" for problem in status.problems)
    yield from (f"note: {printable(note)}" for note in status.notes)
    yield totals(status)
    shown = _worth_a_row(status.queues)
    for each in (groups(status.groups), workers(status.workers), queues(shown)):
        if each.rows:
            yield ""
            yield from as_lines(each)
    if left_out := status.queues_left_out + len(status.queues) - len(shown):
        kind = "empty" if len(shown) < len(status.queues) else "shorter"
        yield f"and {left_out:,} {kind} queues; see `jobpool queues`"


def _worth_a_row(listed: Sequence[QueueStatus]) -> list[QueueStatus]:
    """All that have jobs, and of the empty ones a few: first those that have lately had some."""
    empty = [n for n, queue in enumerate(listed) if not (queue.waiting or queue.limited)]
    empty.sort(key=lambda n: (listed[n].wait.p50 is None, not listed[n].groups))
    hidden = set(empty[MOST_EMPTY_QUEUES:])
    return [queue for n, queue in enumerate(listed) if n not in hidden]


def _state(worker: WorkerStatus) -> str:
    leaving = ", old release" if worker.old_release else ", draining" * worker.draining
    return f"{worker.state}{leaving}"


def _job(worker: WorkerStatus) -> str:
    others = f" and {worker.running - 1} more" if worker.running > 1 else ""
    id = f" {worker.job_id}" if worker.job_id else ""
    return f"{worker.job} ({worker.queue}){id}{others}" if worker.running else NONE


def table(columns: Sequence[str], rows: Sequence[Sequence[str | int]]) -> Table:
    cells = [[printable(c) if isinstance(c, str) else f"{c:,}" for c in row] for row in rows]
    return Table(columns, cells)


def as_lines(table: Table) -> Iterator[str]:
    rows = [[column.lstrip(">") for column in table.columns], *table.rows]
    return aligned(rows, {n for n, column in enumerate(table.columns) if column.startswith(">")})


def aligned(rows: Sequence[Sequence[str]], flush_right: Container[int] = ()) -> Iterator[str]:
    widths = [min(max(map(cell_len, cells)), WIDEST_PADDING) for cells in zip(*rows, strict=True)]
    for row in rows:
        padded = []
        for column, (width, cell) in enumerate(zip(widths, row, strict=True)):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if column in flush_right else cell + padding)
        yield "  ".join(padded).rstrip()
