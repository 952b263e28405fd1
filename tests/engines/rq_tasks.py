"""The `tasks.py` of an RQ app, which knows nothing of jobpool. Jobs write to a file."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import rq

SITE = Path(os.environ["TEST_SITE"])


def record(kind, value=None, **more):
    event = {"kind": kind, "value": value, "pid": os.getpid(), "parent": os.getppid(), **more}
    with (SITE / "events.jsonl").open("a") as events:
        events.write(json.dumps(event) + "\n")


def note(value=None):
    record("note", value, timeout=rq.get_current_job().timeout, nice=os.nice(0))
    return value


def hold(gate, subprocess_too=False, apart=False):
    child = (
        subprocess.Popen(["sleep", "600"], start_new_session=apart).pid if subprocess_too else None
    )
    record("start", gate, child=child)
    try:
        while not (SITE / f"gate-{gate}").exists():
            time.sleep(0.01)
    finally:
        record("unwound", gate)
    record("end", gate)


def stubborn(value):
    record("start", value)
    while True:
        try:  # noqa: SIM105
            time.sleep(60)
        except BaseException:
            pass


def shrug(value):
    with contextlib.suppress(BaseException):
        hold(value)


def fail(message):
    record("fail", message)
    raise ValueError(message)


def kill_worker():
    record("start", "killer")
    os.kill(int(rq.get_current_job().worker_name[16:24], 16), signal.SIGKILL)
    time.sleep(60)


def on_success(job, connection, result):
    record("succeeded", result)


def on_failure(job, connection, kind, error, traceback):
    record("failed", kind.__name__)


def handler(job, kind, error, traceback):
    record("handled", kind.__name__)
