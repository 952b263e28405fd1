"""Whether a job fits a filter."""

import json
from collections.abc import Iterator
from fnmatch import fnmatchcase

from jobpool.fleet.types import Filter, JobRow


def fits(row: JobRow, where: Filter) -> bool:
    return all(_tests(row, where))


def is_named(name: str, pattern: str | None) -> bool:
    """A name may itself have brackets, so it fits as it stands too."""
    return pattern is None or name == pattern or fnmatchcase(name, pattern)


def _tests(row: JobRow, where: Filter) -> Iterator[bool]:
    """The cheapest first."""
    yield where.queue in (None, row.queue) and where.exception in (None, row.exception)
    yield where.id is None or where.id in (row.id, row.run, row.failure_id)
    yield is_named(row.name, where.job)
    if where.since:
        yield bool(row.at and row.at >= where.since.replace(microsecond=0))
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
