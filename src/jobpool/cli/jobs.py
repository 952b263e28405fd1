"""`jobpool jobs list|show|cancel`."""

import functools
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import click
import msgspec

from jobpool.cli.common import Command, json_option, selects_pool
from jobpool.cli.fleet import counted, echo_fields, echo_json, echo_table, refuse_if_any_left, when
from jobpool.cli.target import fleet_of
from jobpool.config import redact
from jobpool.daemon.options import Selection
from jobpool.fleet import Filter, Fleet, JobDetail, JobRow
from jobpool.fleet.filters import fits
from jobpool.fleet.listing import SEARCHED, STATES, UNENDED
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable
from jobpool.queue.status import State

ROWS, ROWS_OF_JSON = 50, 1000


@dataclass(frozen=True)
class Choice:
    """The jobs that a command was asked about."""

    fleet: Fleet
    ids: tuple[str, ...]
    state: State | None
    where: Filter

    @property
    def has_filters(self) -> bool:
        return bool(self.state) or self.where != Filter()

    def __iter__(self) -> Iterator[JobRow]:
        """Without ids or a state, those that have not ended."""
        if self.ids:
            rows = (self.detail(id).job for id in self.ids)
            return (
                row for row in rows if self.state in (None, row.state) and fits(row, self.where)
            )
        states = [self.state] if self.state else UNENDED
        return chain.from_iterable(self.fleet.all_jobs(state, self.where) for state in states)

    def detail(self, id: str) -> JobDetail:
        rows = (row for state in SEARCHED for row in self.fleet.all_jobs(state, Filter(id=id)))
        found = (self.fleet.job(ref=row.ref) for row in rows)
        if detail := self.fleet.job(id) or next(filter(None, found), None):
            return detail
        raise Refused(printable(f"no job has the id {id}; one that has ended needs keep_result"))


def chooses_jobs(command: Command) -> Command:
    @selects_pool
    @click.argument("ids", nargs=-1, metavar="[ID]...")
    @click.option("--state", type=click.Choice(STATES), help="Only jobs in this state.")
    @click.option("-q", "--queue", metavar="NAME", help="Only those of this queue.")
    @click.option("--job", metavar="GLOB", help="Only those with such a name.")
    @click.option("--grep", metavar="TEXT", help="Only those with this text in their arguments.")
    @functools.wraps(command)
    def with_choice(selection: Selection, ids: tuple[str, ...], **options: Any) -> None:
        where = Filter(**{name: options.pop(name) for name in ("queue", "job", "grep")})
        if where.grep == "":  # as from a variable that is not set, which must not cancel all
            raise click.UsageError("--grep needs some text")
        command(
            Choice(fleet_of(selection, of_jobs=True), ids, options.pop("state"), where), **options
        )

    return with_choice


@click.group()
def jobs() -> None:
    """List, show or cancel jobs."""


@jobs.command("list")
@chooses_jobs
@click.option(
    "-n", "--limit", type=click.IntRange(0), help="0 for all.  [default: 50; 1000 as JSON]"
)
@json_option
def list_(choice: Choice, limit: int | None, as_json: bool) -> None:
    """The scheduled, waiting and running jobs, or those of another --state."""
    limit = (ROWS_OF_JSON if as_json else ROWS) if limit is None else limit
    found = iter(choice)
    rows = list(islice(found, limit or None))
    if as_json:
        echo_json(rows)
    else:
        cells = [(r.id[:60], r.name[:60], r.state, r.queue, when(r.at), _note(r)) for r in rows]
        echo_table(("ID", "NAME", "STATE", "QUEUE", "AT", "NOTE"), cells, "no such jobs")
    if next(found, None):
        click.echo(f"these are the first {limit:,}; `--limit 0` lists all", err=True)


@jobs.command()
@chooses_jobs
@json_option
def show(choice: Choice, as_json: bool) -> None:
    """Jobs in full, with arguments and attempts. Without an ID, the first that fits."""
    rows = islice(choice, None if choice.ids else 1)
    details = list(filter(None, (choice.fleet.job(row.id, ref=row.ref) for row in rows)))
    if not details:
        raise Refused("there is no such job")
    for detail in details:
        if as_json:
            fields = msgspec.structs.asdict(detail)
            echo_json(msgspec.structs.asdict(fields.pop("job")) | fields)
        else:
            echo_fields(_texts(detail))


@jobs.command()
@chooses_jobs
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def cancel(choice: Choice, yes: bool) -> None:
    """Cancel jobs by their IDs, or after asking, all that fit the filters."""
    if choice.state not in (None, *UNENDED):
        raise click.UsageError(f"{choice.state} jobs have ended, and cannot be cancelled")
    if choice.has_filters:
        return _cancel_all(choice, yes)
    if not choice.ids:
        raise click.UsageError("say which: IDs, --state, --queue, --job or --grep")
    problems = []
    for id in dict.fromkeys(choice.ids):
        changed = choice.fleet.cancel_job(id)
        if changed.done:
            click.echo(printable(f"cancelled {id}"))
        else:
            why = next(iter(changed.left), "no job with this id waits or runs")
            problems.append(printable(f"{id} was not cancelled: {why}"))
    if problems:
        raise Refused("; ".join(problems))
    return None


def _cancel_all(choice: Choice, yes: bool) -> None:
    """Jobs that come while it asks are kept."""
    states = {row.ref: row.state for row in choice}
    if states and not yes:
        parts = ", ".join(f"{n:,} {state}" for state, n in Counter(states.values()).items())
        where = f"{redact(choice.fleet.client.url)} ({choice.fleet.client.namespace})"
        click.confirm(f"Cancel {counted(len(states), 'job')} ({parts}) in {where}?", abort=True)
    changed = choice.fleet.cancel(states)
    gone = f"; {changed.gone:,} had ended or moved on" if changed.gone else ""
    click.echo(f"cancelled {counted(changed.done, 'job')}{gone}")
    refuse_if_any_left(changed, "job")


def _note(row: JobRow) -> str:
    if row.state == "failed":
        return redact(f"{row.exception}: {row.error}")[:100]
    return row.why or (f"in {row.worker}" if row.state == "running" and row.worker else "")


def _texts(detail: JobDetail) -> dict[str, str]:
    row = detail.job
    as_json = functools.partial(json.dumps, ensure_ascii=False)
    texts = {name: getattr(row, name) or "" for name in ("id", "name", "state", "queue", "engine")}
    texts |= {"at": when(row.at), "why": row.why or "", "worker": row.worker or ""}
    texts["progress"] = "" if row.progress is None else f"{row.progress:.0%}"
    texts["args"] = row.description or as_json(row.args)
    texts["kwargs"] = as_json(row.kwargs) if row.kwargs else ""
    texts["headers"] = as_json(detail.headers) if detail.headers else ""
    for attempt in detail.attempts:
        error = f"\n{redact(attempt.error.summary)}" if attempt.error else ""
        texts[f"attempt {attempt.number}"] = (
            f"{when(attempt.started_at)} in {attempt.worker}{error}"
        )
    if row.state == "failed":
        texts["error"] = redact(f"{row.exception}: {row.error}")
        texts["traceback"] = redact(detail.traceback.rstrip() or "\n".join(detail.backtrace))
    return texts
