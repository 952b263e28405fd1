"""`jobpool check`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from jobpool.cli.common import json_option, selects_pool
from jobpool.config import Config
from jobpool.daemon.options import Selection
from jobpool.pool.processes import printable


@click.command()
@selects_pool
@json_option
@click.option("--load", is_flag=True, help="Also import the app, reach Redis and look at queues.")
def check(selection: Selection, as_json: bool, load: bool) -> None:
    """Validate the config, and print what would run.

    A file without counts makes it import the app, to ask its config loader. With --load it also
    names the queues that no group serves. It runs no job.
    """
    config, found = selection.read_config(), dict[str, Any]()
    if load:
        from jobpool.cli.check_app import rehearse

        config, found = rehearse(selection, config)
    elif not config.counts:
        from jobpool.cli.check_app import ask_the_app

        config = ask_the_app(selection, config)
    if as_json:
        groups = {name: asdict(count) for name, count in config.counts.items()}
        click.echo(json.dumps({"groups": groups} | found))
    else:
        click.echo("\n".join(map(printable, _report(config, found))))


def _report(config: Config, found: dict[str, Any]) -> Iterator[str]:
    for name, count in config.counts.items():
        yield f"{count!s:>6}  {name}"
    if not config.counts:
        yield "the config loader asks for no workers"
    if found:
        yield f"the app loads, with {len(found['jobs'])} job(s), and every engine reaches its store"
        for queue in found["unserved"]:
            jobs = f"; it is the queue of {', '.join(queue['jobs'])}" if queue["jobs"] else ""
            yield f"no group serves {queue['name']} ({queue['waiting']:,} waiting){jobs}"
