"""`pools`, `queues`, `schedules`, `limits` and `batches`, and what the fleet's commands share."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

import click
import msgspec

from jobpool.cli.common import json_option, selects_pool
from jobpool.cli.target import fleet_of
from jobpool.config import redact
from jobpool.config.errors import closest
from jobpool.daemon.options import Selection
from jobpool.fleet import Changed
from jobpool.fleet.stores import PAGE
from jobpool.monitor.tables import NONE, as_lines, duration, size, table
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable
from jobpool.queue.pools import PoolInfo, WorkerInfo


def echo_json(value: object) -> None:
    click.echo(json.dumps(msgspec.to_builtins(value)))


def echo_table(columns: Sequence[str], rows: Sequence[Sequence[str | int]], if_empty: str) -> None:
    click.echo("\n".join(as_lines(table(columns, rows))) if rows else if_empty)


def echo_fields(fields: dict[str, str]) -> None:
    """A name and its text on each line, with further lines of the text below."""
    for name, text in fields.items():
        if text:
            click.echo(f"{name:<12}" + f"\n{'':<12}".join(map(printable, text.split("\n"))))
    click.echo()


def when(moment: datetime | None) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC" if moment else NONE


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def refuse_if_any_left(changed: Changed, noun: str) -> None:
    if changed.left:
        raise Refused(
            "; ".join(f"left {counted(n, noun)}: {why}" for why, n in changed.left.items())
        )


@click.command()
@selects_pool
@json_option
def pools(selection: Selection, as_json: bool) -> None:
    """List every pool on this Redis, with its health and its running jobs."""
    fleet = fleet_of(selection)
    found = fleet.pools()
    if as_json:
        return echo_json(found)
    columns = "HOST", ">PID", "NAME", "RELEASE", "STATE", ">WORKERS", ">BUSY", ">MEMORY"
    echo_table(columns, list(map(_pool_cells, found)), "no pool is running on this Redis")
    for pool in found:
        for problem in pool.problems:
            click.echo(printable(redact(f"problem: {pool.host}:{pool.pid}: {problem}")))
    now = fleet.client.now()
    busy = [(pool, worker) for pool in found for worker in pool.workers if worker.jobs]
    if busy:
        click.echo()
        rows = [_job_cells(pool, worker, now) for pool, worker in busy]
        echo_table(("HOST", ">WORKER", "QUEUE", ">FOR", "JOB"), rows, "")
    return None


def _pool_cells(pool: PoolInfo) -> list[str | int]:
    phase = "paused" if pool.paused and pool.phase == "running" else pool.phase
    return [
        *(pool.host, str(pool.pid), " ".join(filter(None, (pool.appname, pool.environment)))),
        *(pool.release, f"{phase}, {'healthy' if pool.healthy else 'UNHEALTHY'}"),
        len(pool.workers) + pool.workers_left_out,
        sum(bool(worker.running) for worker in pool.workers),
        size(pool.memory),
    ]


def _job_cells(pool: PoolInfo, worker: WorkerInfo, now: float) -> list[str]:
    job, others = worker.jobs[0], f"and {worker.running - 1} more" * (worker.running > 1)
    words = " ".join(filter(None, (job.name, job.id, others)))
    return [pool.host, str(worker.pid), job.queue, duration(max(now - job.since, 0)), words]


@click.command()
@selects_pool
@json_option
def queues(selection: Selection, as_json: bool) -> None:
    """List every queue, who serves it, and why its jobs wait."""
    found = fleet_of(selection).queues()
    if as_json:
        return echo_json(found)
    rows = [
        (
            *(queue.name, queue.engine, queue.waiting, duration(queue.oldest)),
            "paused" if queue.paused else NONE,
            f"{counted(queue.workers, 'worker')} of {_pools(queue.served_by)}"
            if queue.served_by
            else NONE,
            queue.why.text if queue.why else "",
        )
        for queue in found
    ]
    columns = "QUEUE", "ENGINE", ">WAITING", ">OLDEST", "PAUSED", "SERVED BY", "WHY JOBS WAIT"
    return echo_table(columns, rows, "no queues")


def _pools(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) < 3 else counted(len(names), "pool")


@click.group(invoke_without_command=True)
@selects_pool
@json_option
def schedules(selection: Selection, as_json: bool) -> None:
    """List the cron schedules, with their last and next ticks."""
    if click.get_current_context().invoked_subcommand:
        return None
    found = fleet_of(selection).schedules()
    if as_json:
        return echo_json(found)
    rows = [(s.name, s.cron, s.zone, s.queue, when(s.last), when(s.next)) for s in found]
    columns = "NAME", "CRON", "ZONE", "QUEUE", "LAST", "NEXT"
    return echo_table(columns, rows, "no schedules; a pool publishes its own when it starts")


@schedules.command()
@selects_pool
@click.argument("name")
def run(selection: Selection, name: str) -> None:
    """Enqueue a schedule's job now. Its ticks stay as they are."""
    fleet = fleet_of(selection)
    try:
        id = fleet.run_schedule(name)
    except LookupError as error:
        meant = closest(name, [schedule.name for schedule in fleet.schedules()], 0.6)
        hint = f"did you mean {meant}?" if meant else "see `jobpool schedules`"
        raise Refused(printable(f"{error}; {hint}"), status=2) from None
    if not id:
        raise Refused(printable(f"not enqueued: the last run of {name} has not ended"))
    click.echo(printable(f"enqueued {name} as {id}"))


@click.command()
@selects_pool
@click.option(
    "-n", "--keys", type=click.IntRange(0), default=5, help="Of each limit.  [default: 5]"
)
@json_option
def limits(selection: Selection, keys: int, as_json: bool) -> None:
    """List the limits, with their busiest keys and what those wait for."""
    found = fleet_of(selection).limits(keys)
    if as_json:
        return echo_json(found)
    rows: list[Sequence[str | int]] = []
    for limit in found:
        whole = limit.keys[0].waits_for if limit.keys and not limit.keys[0].key else None
        terms = limit.rate or NONE, limit.running_limit or NONE, limit.per or NONE
        rows.append((limit.name, *terms, limit.running, limit.waiting, whole or ""))
        rows += [
            (f"  {key.key}", "", "", "", key.running, key.waiting, key.waits_for or "")
            for key in limit.keys
            if key.key
        ]
    columns = "LIMIT", "RATE", ">AT ONCE", "PER", ">RUNNING", ">WAITING", "WAITS FOR"
    return echo_table(columns, rows, "no limits; a pool publishes its own when it starts")


@click.command()
@selects_pool
@click.option("-n", "--limit", type=click.IntRange(0), default=50, help="0 for all.  [default: 50]")
@json_option
def batches(selection: Selection, limit: int, as_json: bool) -> None:
    """List the unfinished batches, newest first, and then those that have finished."""
    fleet = fleet_of(selection)
    page = fleet.batches(limit=limit or PAGE)
    found = page.items
    while page.cursor and (not limit or len(found) < limit):
        page = fleet.batches(cursor=page.cursor, limit=limit - len(found) if limit else PAGE)
        found += page.items
    if page.cursor:
        click.echo(f"these are {len(found):,} of {page.total:,}; `--limit 0` lists all", err=True)
    if as_json:
        return echo_json(found)
    counts = "total", "succeeded", "failed", "cancelled", "pending"
    rows = [
        (b.id, b.job[:60], b.state, *(getattr(b, name) for name in counts), when(b.created_at))
        for b in found
    ]
    columns = "ID", "JOB", "STATE", *(f">{name.upper()}" for name in counts), "CREATED"
    return echo_table(columns, rows, "no batches")
