"""Whether a job fits a filter."""

import json
from collections.abc import Iterator
from datetime import datetime
from fnmatch import fnmatchcase

from jobpool.fleet.stores import Entry, Failures, Gist
from jobpool.fleet.types import Filter, JobRow


def fits(row: JobRow, where: Filter) -> bool:
    return all(_tests(row, where))


def failure_fits(source: Failures, entry: Entry, gist: Gist, where: Filter) -> bool:
    """As `fits`. The failure's row is made only if the filter needs it."""
    return (
        where.exception in (None, gist.exception)
        and where.queue in (None, gist.queue)
        and _is_named(gist.job, where.job)
        and _is_since(gist.at, where.since)
        and (not needs_rows(where) or fits(source.describe(entry), where))
    )


def needs_rows(where: Filter) -> bool:
    return bool(where.grep or where.text or where.id is not None)


def _is_since(at: datetime | None, since: datetime | None) -> bool:
    """A failure's time is in whole seconds."""
    return not since or bool(at and at >= since.replace(microsecond=0))


def _is_named(name: str, pattern: str | None) -> bool:
    """A name may itself have brackets, so it fits as it stands too."""
    return pattern is None or name == pattern or fnmatchcase(name, pattern)


def _tests(row: JobRow, where: Filter) -> Iterator[bool]:
    """The cheapest first."""
    yield where.queue in (None, row.queue) and where.exception in (None, row.exception)
    yield where.id is None or where.id in (row.id, row.run, row.failure_id)
    yield _is_named(row.name, where.job) and _is_since(row.at, where.since)
    if where.grep:
        yield _holds(_arguments(row), where.grep)
    if where.text:
        texts = (row.name, row.id, row.run, row.failure_id, row.exception, row.error)
        all_of_it = "\n".join([_arguments(row), *filter(None, texts)])
        yield _holds(all_of_it.casefold(), where.text.casefold())
    if where.test:
        yield where.test(row)


_as_json = json.JSONEncoder(ensure_ascii=False).encode


def _arguments(row: JobRow) -> str:
    return row.description or _as_json([*row.args, row.kwargs] if row.kwargs else row.args)


def _holds(arguments: str, text: str) -> bool:
    """A quote or a backslash is found as it was passed, and as JSON has it."""
    return text in arguments or _as_json(text)[1:-1] in arguments
