"""`jobpool check`."""

import json
from dataclasses import asdict

import click

from jobpool.cli.common import json_option, selects_pool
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
    config, found = selection.read_config(), None
    if load or not config.counts:
        from jobpool.cli import check_app  # slow to import

        if load:
            config, found = check_app.load_and_look(selection, config)
        else:
            config = check_app.ask_the_app(selection, config)
    if as_json:
        groups = {name: asdict(count) for name, count in config.counts.items()}
        click.echo(json.dumps({"groups": groups} | (asdict(found) if found else {})))
        return
    lines = [f"{count!s:>6}  {name}" for name, count in config.counts.items()]
    lines = lines or ["the config loader asks for no workers"]
    if found:
        reach = "every engine reaches its store"
        lines.append(f"the app loads, with {len(found.jobs)} job(s), and {reach}")
        for queue in found.unserved:
            jobs = f"; it is the queue of {', '.join(queue.jobs)}" if queue.jobs else ""
            lines.append(f"no group serves {queue.name} ({queue.waiting:,} waiting){jobs}")
    click.echo("\n".join(map(printable, lines)))
