"""`jobpool check`."""

import json

import click

from jobpool.cli.common import selects_pool
from jobpool.daemon.options import Selection


@click.command()
@selects_pool
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def check(selection: Selection, as_json: bool) -> None:
    """Validate the config, and print what would run."""
    config = selection.read_config()
    config.require_workers()
    if as_json:
        groups = {name: {"min": c.min, "max": c.max} for name, c in config.counts.items()}
        click.echo(json.dumps({"groups": groups}))
        return
    for name, count in config.counts.items():
        click.echo(f"{count!s:>6}  {name}")
