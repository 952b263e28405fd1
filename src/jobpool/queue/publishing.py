"""Writing a pool's report, its jobs' figures and its deploy, all in one request."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import NamedTuple

import msgspec

from jobpool.queue.client import Client
from jobpool.queue.history import BY_JOB, SPANS, Deploy
from jobpool.queue.pools import PoolInfo
from jobpool.queue.scripts import script
from jobpool.store import MOST_JOB_NAMES, OTHER_JOBS, Figures

PUBLISH = script("history", "publish")


class News(NamedTuple):
    """What is to be added to the history. Sent again under its number, it is not added again."""

    number: int
    figures: Mapping[str, Figures]
    deploy: Deploy | None = None


def publish(client: Client, pool: PoolInfo, news: News, lease: float) -> None:
    """The pool counts as silent after `lease` seconds without another call."""
    _run(client, pool.id, msgspec.json.encode(pool), lease, news)


def withdraw(client: Client, pool_id: str, news: News) -> None:
    """Take a pool off the list, with its last news."""
    _run(client, pool_id, b"", 0, news)


def _run(client: Client, pool_id: str, report: bytes, lease: float, news: News) -> None:
    additions = {
        "jobs": [(name, astuple(figures)) for name, figures in news.figures.items()],
        "rings": list(SPANS.values()),
        "job_ring": BY_JOB,
        "most_names": MOST_JOB_NAMES,
        "other": OTHER_JOBS,
    }
    figures = msgspec.json.encode(additions) if news.figures else b""
    deploy = msgspec.json.encode(news.deploy) if news.deploy else b""
    client.run(PUBLISH, pool_id, report, round(lease * 1e6), news.number, figures, deploy)
