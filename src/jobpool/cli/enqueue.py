"""`jobpool enqueue`."""

import json
from dataclasses import replace
from datetime import datetime
from typing import Any

import click

from jobpool.cli.common import selects_pool
from jobpool.cli.target import Target
from jobpool.config import redact, values
from jobpool.config.errors import closest
from jobpool.daemon.options import Selection
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable
from jobpool.queue.app import App
from jobpool.queue.enqueuer import Enqueuer
from jobpool.queue.errors import JobFailed
from jobpool.queue.signature import ANY_CALL


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        if text.startswith("-"):
            raise ValueError(f"no such option: {text[:50]}") from None
        raise ValueError(f"{text[:50]!r} is not JSON; text needs quotes, as in '\"a\"'") from None


def _keyword(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ValueError(f"{text[:50]!r} is not NAME=JSON")
    return name, _json(value)


# Unknown options are passed on, so that -1 is an argument; `_json` refuses the rest.
@click.command(context_settings={"ignore_unknown_options": True})
@selects_pool
@click.argument("name")
@click.argument("arguments", nargs=-1, metavar="[JSON]...")
@click.option("--kwarg", "keywords", multiple=True, metavar="NAME=JSON", help="A keyword argument.")
@click.option("-q", "--queue", metavar="NAME", help="[default: the job's own]")
@click.option("--id", metavar="ID", help="Do nothing if a job with this id waits or runs.")
@click.option("--delay", metavar="DURATION", help="Such as 90s or 2h.")
@click.option("--at", type=datetime.fromisoformat, metavar="TIME", help="ISO 8601, with a zone.")
@click.option("--wait", is_flag=True, help="Print the result, of a job with keep_result, as JSON.")
def enqueue(
    selection: Selection,
    name: str,
    arguments: tuple[str, ...],
    keywords: tuple[str, ...],
    delay: str | None,
    wait: bool,
    **options: Any,
) -> None:
    """Enqueue a job. Each argument is JSON.

    \b
      jobpool enqueue jobs.send '"a@example.org"' --kwarg urgent=true
    """
    try:
        args, kwargs = list(map(_json, arguments)), dict(map(_keyword, keywords))
        seconds = None if delay is None else values.duration(at_least=0)(delay)
        target = Target(selection, native_only=True)
        job = _find(target, name, options["queue"]).options(delay=seconds, **options)
        if wait and not job.keep_result:
            raise ValueError(f"--wait needs a job with keep_result, and {name} has none")
        args, kwargs, misfit = job.signature.decode(args, kwargs)
        if misfit:
            raise misfit
        handle = job.enqueue(*args, **kwargs)
    except (TypeError, ValueError) as error:
        raise Refused(printable(str(error)), status=2) from None
    if handle.enqueued:
        click.echo(f"enqueued {name} on {job.queue} as {handle.id}", err=wait)
    else:
        click.echo(f"not enqueued: a job with the id {handle.id} waits or runs", err=wait)
    if wait:
        try:
            as_json = replace(job, signature=ANY_CALL).handle(handle.run)
            click.echo(json.dumps(as_json.result()))
        except JobFailed as failure:
            raise Refused(printable(redact(f"{name} failed: {failure}"))) from None


def _find(target: Target, name: str, queue: str | None) -> Enqueuer[..., Any]:
    """The job as the code here has it, else as the running pool does."""
    pools_jobs = target.pool.jobs if target.pool else {}
    try:
        app = target.app
    except Refused:
        if name not in pools_jobs and not queue:
            raise
        app = App()
    job = replace(app.named(name), client=lambda: target.client)
    if name in app.jobs:
        return job
    if name in pools_jobs:
        return replace(job, **pools_jobs[name])
    if (known := [*app.jobs, *pools_jobs]) and not queue:
        alike = [each for each in known if each.endswith(f".{name}")]
        meant = alike[0] if alike else closest(name, known, 0.6)
        guess = f"; did you mean {meant}?" if meant else "."
        raise ValueError(f"no job is named {name}{guess} For another app's job, give --queue")
    return job
