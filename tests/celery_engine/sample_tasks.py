"""The tasks of the tests' Celery app. Each notes what it does in events.jsonl."""

import json
import os
import time
from pathlib import Path

from celery import Celery, signals  # noqa: F401

SITE = Path(os.environ["TEST_SITE"])
app = Celery("tasks")
app.conf.update(broker_url=os.environ["REDIS_URL"], result_backend=os.environ["REDIS_URL"])


def note(kind, value=None):
    line = json.dumps({"kind": kind, "value": value, "pid": os.getpid(), "at": time.time()})
    with (SITE / "events.jsonl").open("a") as events:
        events.write(line + "\n")


def wait_for(gate):
    note("start", gate)
    while not (SITE / f"gate-{gate}").exists():
        time.sleep(0.01)
    note("end", gate)
    return gate


@app.task
def add(x, y):
    return x + y


@app.task
def total(numbers):
    return sum(numbers)


@app.task
def mark(value):
    note("mark", value)
    return value


@app.task
def fail(text):
    raise ValueError(text)


@app.task
def errback(request, error, traceback):
    note("errback", type(error).__name__)


hold = app.task(name="tasks.hold")(wait_for)
hold_late = app.task(name="tasks.hold_late", acks_late=True)(wait_for)
hold_again = app.task(name="tasks.hold_again", acks_late=True, reject_on_worker_lost=True)(wait_for)
