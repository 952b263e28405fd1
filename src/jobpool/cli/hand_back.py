"""`jobpool hand-back`: the way from a pool back to Celery's own workers."""

import click

from jobpool.cli.common import selects_pool
from jobpool.cli.target import Target
from jobpool.daemon.options import Selection
from jobpool.pool.control import Refused
from jobpool.pool.processes import printable
from jobpool.preload import engines_in_use
from jobpool.queue.client import Client
from jobpool.queue.hand_back import HandBack


@click.command("hand-back")
@selects_pool
def hand_back(selection: Selection) -> None:
    """Return Celery's delayed tasks to its queues.

    Rate-limited ones too, for each queue that no pool serves any more.
    """
    tally = HandBack(_broker(Target(selection, may_create=False))).run()
    click.echo(f"handed back {tally.delayed} delayed and {tally.limited} rate-limited task(s)")
    left = [
        f"{count} of {printable(queue)}, which a pool still serves; stop it"
        for queue, count in sorted(tally.served.items())
    ]
    if tally.interrupted:
        left.append(
            f"{tally.interrupted} whose worker has died; run a pool until it has settled them"
        )
    if tally.blocked:
        left.append(f"{tally.blocked} whose queue's key in Redis is not a list; delete that key")
    if left:
        raise Refused("\n  ".join(["these tasks are left, so repeat the command later:", *left]))


def _broker(target: Target) -> Client:
    if "celery" not in engines_in_use(target.config):
        raise Refused("this is for a pool with `engine: celery`", status=2)
    _ = target.app  # imports it
    from jobpool.engines.celery.broker import Broker
    from jobpool.engines.celery.discovery import celery_app

    return Broker.of(celery_app(target.config.settings.app)).client()
