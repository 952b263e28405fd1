"""The `tasks` module of the project that these tests run. It notes each signal in a file."""

import asyncio
import json
import os
import sys
import time
from pathlib import Path

from django.contrib.auth.models import Group
from django.dispatch import receiver
from django.tasks import task
from django.tasks.signals import task_enqueued, task_finished, task_started

SITE = Path(os.environ["TEST_SITE"])
TIMES = ("enqueued_at", "started_at", "last_attempted_at", "finished_at")


def describe(result):
    """All of a result that must not depend on the back end."""
    times = [getattr(result, name) for name in TIMES]
    return {
        "task": [result.task.module_path, result.task.queue_name, result.backend],
        "status": result.status,
        "arguments": [result.args, result.kwargs],
        "value": result.return_value if result.status == "SUCCESSFUL" else None,
        "errors": [
            [e.exception_class_path, e.exception_class.__name__, e.traceback.splitlines()[-1]]
            for e in result.errors
        ],
        "attempts": result.attempts,
        "times": [each and bool(each.tzinfo) for each in times],
    }


@receiver([task_enqueued, task_started, task_finished])
def note(signal, sender, task_result, **_):
    assert sender is type(task_result.task.get_backend())
    Group.objects.exists()  # which Django refuses inside an event loop
    kind = {task_enqueued: "enqueued", task_started: "started", task_finished: "finished"}[signal]
    seen = describe(task_result) | {"handling": type(sys.exception()).__name__}
    with (SITE / "events.jsonl").open("a") as events:
        events.write(json.dumps({"kind": kind, "value": task_result.id, "seen": seen}) + "\n")


def finished(result):
    deadline = time.monotonic() + 30
    while not result.is_finished:
        assert time.monotonic() < deadline, result
        time.sleep(0.01)
        result.refresh()
    return result


class Declined(Exception):
    pass


@task
def echo(*args, **kwargs):
    return args, kwargs


@task(queue_name="mail")
def greet(name: str, times: int = 1) -> str:
    return name * times


@task
def decline():
    try:
        {}["card"]
    except KeyError as error:
        raise Declined("no funds") from error


@task
def leave():
    sys.exit(3)


@task
def unstorable():
    return {1, 2}


@task(takes_context=True)
def introspect(context, word):
    return context.attempt, describe(context.task_result)


@task(takes_context=True)
async def count_groups(context):
    await asyncio.sleep(0)
    return context.attempt, await Group.objects.acount()


@task
async def divide(by):
    return 1 / by


def not_a_task():
    (SITE / "ran").touch()
