"""The `jobs.py` of most tests. Its jobs write what they do to a file, outside Redis."""

import json
import os
import time
from pathlib import Path

import jobpool

SITE = Path(os.environ["TEST_SITE"])
app = jobpool.App()


def record(kind, value=None, **more):
    event = {"kind": kind, "value": value, "pid": os.getpid(), "at": time.time(), **more}
    with (SITE / "events.jsonl").open("a") as events:
        events.write(json.dumps(event) + "\n")


def is_open(gate):
    return (SITE / f"gate-{gate}").exists()


@app.job
def note(value=None):
    record("note", value)


@app.job
def hold(gate):
    """Runs until the test opens its gate."""
    record("start", gate)
    while not is_open(gate):
        time.sleep(0.01)
    record("end", gate)


@app.job
def fail(message):
    raise ValueError(message)
