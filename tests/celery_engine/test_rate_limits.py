"""`rate_limit` holds across pools, and holds up nothing else."""

import os
import signal

import pytest

from support import until

TASKS = """
@app.task(rate_limit="5/s", name="tasks.café")
def paced(value):
    note("paced", value)

rare = app.task(name="tasks.rare", rate_limit="1/h")(wait_for)
"""


def test_two_pools_share_a_rate(project):
    project.tasks(TASKS)
    project.pool("celery: 2")
    project.start()
    project.pidfile = project.path / "other.pid"
    project.start("--run-dir", project.path / "other")
    project.client("""
        note("sent")
        for n in range(3): paced.delay(n)
        for n in range(3, 6): paced.apply_async([n], countdown=0.01, priority=9)
        app.conf.task_protocol = 1
        del app.amqp
        for n in range(6, 9): paced.delay(n)
    """)
    project.await_event("paced", count=9)

    assert sorted(project.values("paced")) == list(range(9))
    starts, sent = [event["at"] for event in project.events("paced")], project.await_event("sent")
    assert all(start >= sent["at"] + n * 0.2 for n, start in enumerate(starts))


@pytest.mark.full
@pytest.mark.usefixtures("each_celery")
def test_only_a_run_uses_up_the_rate(project):
    project.tasks(TASKS)
    project.start()
    project.client("""
        rare.apply_async(["far off"], countdown=3600)
        rare.apply_async(["first"], countdown=0.01, task_id="first")
    """)
    os.kill(project.await_event("start", "first")["pid"], signal.SIGKILL)
    assert until(lambda: project.result("first"))["status"] == "FAILURE"

    project.client("rare.delay('second'), add.delay(1, 1).get(timeout=20)")
    assert project.values("start") == ["first"]
    project.run("health")
