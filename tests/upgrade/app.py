"""The `jobs.py` of the upgrade tests, written for 0.1.0. RQ's jobs are its plain functions."""

import json
import os
import time
from pathlib import Path

import jobpool

SITE = Path(os.environ["TEST_SITE"])
PACKAGE = str(Path(jobpool.__file__).resolve().parent)
app = jobpool.App()


def record(kind, value=None):
    event = {"kind": kind, "value": value, "pid": os.getpid(), "package": PACKAGE}
    with (SITE / "events.jsonl").open("a") as events:
        events.write(json.dumps(event) + "\n")


def is_open(gate):
    return (SITE / f"gate-{gate}").exists()


def plain_note(value):
    record("note", value)
    return value


def plain_hold(gate):
    record("start", gate)
    while not is_open(gate):
        time.sleep(0.01)
    record("end", gate)


def plain_work(name):
    record("start", name)
    time.sleep(0.02)
    record("end", name)


hold = app.job(name="jobs.hold")(plain_hold)
work = app.job(name="jobs.work")(plain_work)


@app.job(keep_result=600)
def note(value, *, more=None):
    return [plain_note(value), more]


@app.job(keep_result=600)
def mendable(value):
    if not is_open("mended"):
        raise ValueError(value)
    return plain_note(value)


@app.job(retries=1)
def flaky(delay):
    record("try")
    raise jobpool.Retry(delay=delay)


def tick():
    record("tick")


if expression := os.environ.get("CRON"):
    app.cron(expression, queue="cron")(tick)
