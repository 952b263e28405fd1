"""`jobpool failed list|show|retry|clear`."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import click

from jobpool.cli.common import Command, json_option, selects_pool
from jobpool.cli.target import Target
from jobpool.config import redact
from jobpool.daemon.options import Selection
from jobpool.monitor.tables import aligned
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable
from jobpool.queue.admin import Admin
from jobpool.queue.enqueuer import checked_queue
from jobpool.queue.failed import FailedList, Removal
from jobpool.queue.failure import FailureRecord

ERROR_WIDTH = 100
LEFT_BECAUSE = {
    Removal.ID_HELD: "a job with the same id waits or runs",
    Removal.BROKEN_QUEUE: "the queue's key in Redis is not a list",
    Removal.INCOMPLETE: "the record has no job, or no queue (name one with --to)",
}

ids_argument = click.argument("ids", nargs=-1, metavar="[ID]...")


@dataclass(frozen=True)
class Choice:
    """The failures that a command was asked about."""

    failures: FailedList
    ids: tuple[str, ...]
    filters: dict[str, str]

    def __iter__(self) -> Iterator[FailureRecord]:
        """Newest first."""
        records = self._named() if self.ids else self.failures.newest_first()
        return filter(self._passes, records) if self.filters else iter(records)

    def _named(self) -> Iterator[FailureRecord]:
        """An id is a failure's own or its job's, which names the latest failure."""
        missing, found = set(self.ids), []
        for record in self.failures.newest_first():
            if names := missing.intersection((record.id, *record.read().job_ids)):
                missing -= names
                found.append(record)
                if not missing:
                    return iter(found)
        raise Refused(printable(f"no failure has the id {min(missing)}; see `jobpool failed list`"))

    def _passes(self, record: FailureRecord) -> bool:
        fields = record.read()
        return all(
            wanted == (fields.name if name == "job" else fields.text(name))
            for name, wanted in self.filters.items()
        )


def chooses_failures(command: Command) -> Command:
    @selects_pool
    @click.option("--job", metavar="NAME", help="Only failures of this job.")
    @click.option("-q", "--queue", metavar="NAME", help="Only those from this queue.")
    @click.option("--exception", metavar="CLASS", help="Only those with this exception.")
    @functools.wraps(command)
    def with_choice(selection: Selection, ids: tuple[str, ...] = (), **options: Any) -> None:
        given = {name: options.pop(name) for name in ("job", "queue", "exception")}
        filters = {name: value for name, value in given.items() if value is not None}
        admin = Admin(Target(selection, may_create=False).client)
        command(Choice(admin.failed, ids, filters), **options)

    return with_choice


@click.group()
def failed() -> None:
    """List, show, retry or clear the jobs that have failed."""


@failed.command("list")
@chooses_failures
@click.option("-n", "--limit", type=click.IntRange(0), default=50, help="0 for all.  [default: 50]")
@json_option
def list_(choice: Choice, limit: int, as_json: bool) -> None:
    """The latest failures, newest first, without their arguments."""
    rows = [_summary(record) for record in islice(choice, limit or None)]
    total = len(choice.failures)
    if as_json:
        click.echo(json.dumps({"total": total, "failures": rows}))
        return
    for line in aligned([_cells(row) for row in rows]):
        click.echo(line)
    click.echo(f"{len(rows):,} of {_jobs(total)}" if total else "no failed jobs")


@failed.command()
@chooses_failures
@ids_argument
@json_option
def show(choice: Choice, as_json: bool) -> None:
    """Failures in full, with arguments and backtrace. Without an ID, the latest."""
    records = list(islice(choice, None if choice.ids else 1))
    if not records:
        raise Refused("there is no such failure")
    for record in records:
        fields = record.read()
        job = (record.raw if fields.job is None else fields.job).decode(errors="backslashreplace")
        details = _summary(record) | {"worker": fields.text("worker"), "payload": job}
        backtrace = fields.value("backtrace")
        places = [redact(str(line)) for line in backtrace] if isinstance(backtrace, list) else []
        if as_json:
            click.echo(json.dumps(details | {"backtrace": places}))
            continue
        for name, text in (details | {"backtrace": "\n".join(places)}).items():
            if text:
                click.echo(f"{name:<12}" + f"\n{'':<12}".join(map(printable, text.split("\n"))))
        click.echo()


@failed.command()
@chooses_failures
@ids_argument
@click.option("--all", "everything", is_flag=True, help="Every failure.")
@click.option("--to", type=checked_queue, metavar="QUEUE", help="[default: where each came from]")
def retry(choice: Choice, everything: bool, to: str | None) -> None:
    """Move failed jobs back to their queues, oldest first, with all their retries."""
    if not (choice.ids or choice.filters or everything):
        raise click.UsageError("say which: IDs, --job, --queue, --exception, or --all")
    chosen = list(choice)
    records = [record for record in chosen if choice.ids or not _was_retried(record)]
    results = choice.failures.retry(records, to)
    click.echo(f"retried {_jobs(results[Removal.REMOVED])}")
    if passed_over := len(chosen) - len(records):
        click.echo(f"left {_jobs(passed_over)}: already retried from a dashboard")
    left = [
        f"left {_jobs(results[result])}: {why}"
        for result, why in LEFT_BECAUSE.items()
        if results[result]
    ]
    if left:
        raise Refused("; ".join(left))


@failed.command()
@chooses_failures
@ids_argument
@click.option("--all", expose_value=False, is_flag=True, help="Every failure, as is the default.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def clear(choice: Choice, yes: bool) -> None:
    """Delete failed jobs for good. Those that fail while it asks are kept."""
    records, client = list(choice), choice.failures.client
    if records and not yes:
        where = f"{redact(client.url)} ({client.namespace})"
        click.confirm(f"Delete {_jobs(len(records))} from {where}?", abort=True)
    click.echo(f"cleared {_jobs(choice.failures.clear(records))}")


def _cells(row: dict[str, Any]) -> list[str]:
    retried = "(retried) " if row["retried_at"] else ""
    error = f"{retried}{row['exception']}: {row['error']}"[:ERROR_WIDTH]
    cells = [row[name][:60] for name in ("id", "failed_at", "queue", "job")]
    return [printable(cell) for cell in (*cells, error, row["job_id"][:60])]


def _summary(record: FailureRecord) -> dict[str, str]:
    fields = record.read()
    names = ("queue", "exception", "error", "failed_at", "retried_at")
    job = fields.name if fields else "(unreadable record)"
    texts = {name: fields.text(name) for name in names}
    ids = {"id": record.id, "job": job, "job_id": fields.job_ids[0]}
    return ids | texts | {"error": redact(texts["error"])}


def _was_retried(record: FailureRecord) -> bool:
    """Resque's dashboard enqueues the job again but keeps the record."""
    return b'"retried_at"' in record.raw and bool(record.read().text("retried_at"))


def _jobs(count: int) -> str:
    return f"{count:,} failed job{'' if count == 1 else 's'}"
