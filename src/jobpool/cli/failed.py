"""`jobpool failed list|summary|show|retry|clear`."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import click
import msgspec

from jobpool.cli.common import Command, json_option, selects_pool
from jobpool.cli.fleet import counted, echo_fields, echo_json, echo_table, refuse_if_any_left, when
from jobpool.cli.target import fleet_of
from jobpool.config import ConfigError, redact, values
from jobpool.daemon.options import Selection
from jobpool.fleet import FailureGroup, Filter, Fleet, JobRow
from jobpool.fleet.failure_groups import NEWEST, merged
from jobpool.fleet.filters import fits
from jobpool.fleet.stores import RETRIED
from jobpool.monitor.tables import aligned
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable
from jobpool.queue.enqueuer import checked_queue
from jobpool.queue.failure import UTC_TIME

ERROR_WIDTH = 100
NOUN = "failed job"

ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")


@dataclass(frozen=True)
class Choice:
    """The failures that a command was asked about."""

    fleet: Fleet
    ids: tuple[str, ...]
    where: Filter

    def __iter__(self) -> Iterator[JobRow]:
        """Newest first."""
        if self.ids:
            return (row for row in self._named() if fits(row, self.where))
        return self.fleet.all_jobs("failed", self.where)

    def refs(self) -> list[str]:
        """Of them all, as they are now. A group's takes far less room than its failures'."""
        if self.ids:
            return [row.ref for row in self]
        return [group.ref for group in self.groups(None)[0]]

    def groups(self, most: int | None) -> tuple[list[FailureGroup], int]:
        """Those of each step until it has looked at so many, and how many are older than that."""
        page = self.fleet.failure_groups(self.where)
        found = page.items
        while page.cursor and (most is None or page.looked < most):
            page = self.fleet.failure_groups(self.where, cursor=page.cursor)
            found += page.items
        return found, (page.total or 0) - page.looked if page.cursor else 0

    def _named(self) -> list[JobRow]:
        """An id is a failure's own or its job's, which names the latest failure."""
        missing, found = set(self.ids), []

        def is_first(row: JobRow) -> bool:
            return bool(missing.intersection((row.failure_id, row.id, row.run)))

        for row in self.fleet.all_jobs("failed", Filter(test=is_first)):
            if is_first(row):
                missing.difference_update((row.failure_id, row.id, row.run))
                found.append(row)
            if not missing:
                return found
        raise Refused(printable(f"no failure has the id {min(missing)}; see `jobpool failed list`"))


def _since(text: str) -> datetime:
    try:
        return datetime.now(UTC) - timedelta(seconds=values.duration(at_least=0)(text))
    except ConfigError:
        moment = datetime.fromisoformat(text) if text[:4].isdigit() and "-" in text else None
    if not (moment and moment.tzinfo):
        raise ValueError(f"{text[:50]!r} is neither like 2h nor like 2027-01-02T15:04+01:00")
    return moment


def chooses_failures(command: Command) -> Command:
    @selects_pool
    @click.option("--job", metavar="GLOB", help="Only failures of jobs with such a name.")
    @click.option("-q", "--queue", metavar="NAME", help="Only those from this queue.")
    @click.option("--exception", metavar="CLASS", help="Only those with this exception.")
    @click.option(
        "--since", type=_since, metavar="TIME", help="Such as 2h, or ISO 8601 with a zone."
    )
    @functools.wraps(command)
    def with_choice(selection: Selection, ids: tuple[str, ...] = (), **options: Any) -> None:
        where = Filter(
            **{name: options.pop(name) for name in ("job", "queue", "exception", "since")}
        )
        command(Choice(fleet_of(selection, of_jobs=True), ids, where), **options)

    return with_choice


@click.group()
def failed() -> None:
    """List, summarise, show, retry or clear the jobs that have failed."""


@failed.command("list")
@chooses_failures
@click.option("-n", "--limit", type=click.IntRange(0), default=50, help="0 for all.  [default: 50]")
@json_option
def list_(choice: Choice, limit: int, as_json: bool) -> None:
    """The latest failures, newest first, without their arguments."""
    rows = [_summary(row) for row in islice(choice, limit or None)]
    total = choice.fleet.jobs("failed", limit=1).total
    if as_json:
        click.echo(json.dumps({"total": total, "failures": rows}))
        return
    for line in aligned([_cells(row) for row in rows]):
        click.echo(line)
    click.echo(f"{len(rows):,} of {counted(total, NOUN)}" if total else "no failed jobs")


@failed.command()
@chooses_failures
@click.option("--all", "everything", is_flag=True, help="Go on past the newest 10,000.")
@json_option
def summary(choice: Choice, everything: bool, as_json: bool) -> None:
    """The newest 10,000 failures by job and exception, the largest group first."""
    found, older = choice.groups(None if everything else NEWEST)
    groups = [msgspec.structs.replace(g, error=redact(g.error)) for g in merged(found)]
    if as_json:
        rows = map(msgspec.structs.asdict, groups)
        echo_json([{k: v for k, v in row.items() if k not in ("ref", "latest")} for row in rows])
    else:
        cells = [
            (
                g.count,
                g.job[:60],
                g.exception[:60],
                when(g.first_seen),
                when(g.last_seen),
                g.error[:60],
            )
            for g in groups
        ]
        columns = ">COUNT", "JOB", "EXCEPTION", "FIRST SEEN", "LAST SEEN", "LATEST ERROR"
        echo_table(columns, cells, "no such failures")
    if older:
        total = choice.fleet.jobs("failed", limit=1).total or 0
        looked = f"of the newest {total - older:,} of {counted(total, NOUN)}"
        click.echo(f"{looked}; --all goes on to the oldest", err=as_json)


@failed.command()
@chooses_failures
@ids_argument
@json_option
def show(choice: Choice, as_json: bool) -> None:
    """Failures in full, with arguments and backtrace. Without an ID, the latest."""
    rows = islice(choice, None if choice.ids else 1)
    details = list(filter(None, (choice.fleet.job(ref=row.ref) for row in rows)))
    if not details:
        raise Refused("there is no such failure")
    for detail in details:
        row = detail.job
        payload = detail.payload or row.description or ""
        fields = _summary(row) | {"worker": row.worker or "", "payload": payload}
        places = list(map(redact, detail.backtrace or detail.traceback.splitlines()))
        if as_json:
            click.echo(json.dumps(fields | {"backtrace": places}))
        else:
            echo_fields(fields | {"backtrace": "\n".join(places)})


@failed.command()
@chooses_failures
@ids_argument
@click.option("--all", "everything", is_flag=True, help="Every failure.")
@click.option("--to", type=checked_queue, metavar="QUEUE", help="[default: where each came from]")
def retry(choice: Choice, everything: bool, to: str | None) -> None:
    """Move failed jobs back to their queues, oldest first, with all their retries."""
    if not (choice.ids or choice.where != Filter() or everything):
        raise click.UsageError("say which: IDs, --job, --queue, --exception, --since, or --all")
    changed = choice.fleet.retry(choice.refs(), to=to)
    click.echo(f"retried {counted(changed.done, NOUN)}")
    if passed_over := changed.left.pop(RETRIED, 0):
        click.echo(f"left {counted(passed_over, NOUN)}: {RETRIED}")
    refuse_if_any_left(changed, NOUN)


@failed.command()
@chooses_failures
@ids_argument
@click.option("--all", expose_value=False, is_flag=True, help="Every failure, as is the default.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def clear(choice: Choice, yes: bool) -> None:
    """Delete failed jobs for good. Those that fail while it asks are kept."""
    refs, fleet = choice.refs(), choice.fleet
    if refs and not yes:
        where = f"{redact(fleet.client.url)} ({fleet.client.namespace})"
        click.confirm(f"Delete {counted(fleet.count(refs), NOUN)} from {where}?", abort=True)
    click.echo(f"cleared {counted(fleet.delete(refs).done, NOUN)}")


def _cells(row: dict[str, str]) -> list[str]:
    retried = "(retried) " if row["retried_at"] else ""
    error = f"{retried}{row['exception']}: {row['error']}"[:ERROR_WIDTH]
    cells = [row[name][:60] for name in ("id", "failed_at", "queue", "job")]
    return [printable(cell) for cell in (*cells, error, row["job_id"][:60])]


def _summary(row: JobRow) -> dict[str, str]:
    return {
        "id": row.failure_id or "",
        "job": row.name,
        "job_id": row.id if row.run or row.id != row.failure_id else "",
        "queue": row.queue,
        "exception": row.exception or "",
        "error": redact(row.error or ""),
        "failed_at": row.failed_at or (row.at.strftime(UTC_TIME) if row.at else ""),
        "retried_at": row.retried_at or "",
    }
