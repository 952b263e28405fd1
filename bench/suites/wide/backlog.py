"""A Redis with very many jobs, failures and queues, and the dashboard's pages that it may slow."""

import json

import redis

JOBS_FOR_EACH_QUEUE = 200
PAGES = {
    "overview": "/",
    "overview of a week": "/?span=week",
    "queues": "/queues",
    "waiting jobs": "/jobs",
    "failed jobs": "/jobs?state=failed",
    "groups of failures": "/failures",
    "a search's step": "/jobs?state=all&q=nowhere",
    "a search's step among failures": "/jobs?state=failed&q=nowhere",
    "a search that only secrets match": "/jobs?state=failed&q=hunter",
    **{name: f"/{name}" for name in ("pools", "schedules", "limits", "batches")},
}


def fill(server: redis.Redis, count: int) -> None:
    """So many waiting jobs, half in one queue and the rest by hundreds, and as many failures."""
    queues = [f"tenant-{number}" for number in range(count // JOBS_FOR_EACH_QUEUE - 1)]
    server.sadd("resque:queues", "default", *queues)
    for block, start in enumerate(range(0, count, 100)):
        numbers = range(start, start + 100)
        queue = queues[block] if block < len(queues) else "default"
        server.rpush(f"resque:queue:{queue}", *(json.dumps(_job(each)) for each in numbers))
        server.rpush("resque:failed", *(json.dumps(_failure(each)) for each in numbers))


def _job(number: int) -> dict[str, object]:
    arguments = [number, f"user{number}@example.org", {"password": "hunter2"}]
    return {"class": f"shop.job{number % 40}", "args": arguments}


def _failure(number: int) -> dict[str, object]:
    return {
        "failed_at": "2026/03/01 12:00:00 UTC",
        "payload": _job(number),
        "exception": ("KeyError", "TimeoutError", "ValueError")[number % 3],
        "error": f"order {number} was not found",
        "backtrace": [f"/srv/shop/jobs.py:{line}:in step" for line in range(5)],
        "worker": "host:1:default",
        "queue": "default",
    }
