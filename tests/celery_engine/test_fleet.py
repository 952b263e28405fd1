"""Celery's queues, tasks, failures and schedules in the fleet."""

import json
import time

import pytest

from jobpool.fleet import Changed, Filter, Fleet
from support import until

pytestmark = pytest.mark.full

TASKS = """
    @app.task(acks_late=True)
    def crash():
        note("crash")
        if not (SITE / "gate-mended").exists():
            os._exit(1)
"""
BEAT = {"yearly": {"task": "tasks.mark", "schedule": 3e7, "args": ["by hand"]}}


def listed(project, *command):
    return json.loads(project.run(*command, "--json").stdout)


def status(project, id):
    return (project.result(id) or {}).get("status")


def test_tasks_are_listed_paused_cancelled_and_retried(project):
    project.tasks(TASKS, beat_schedule=BEAT)
    project.pool(celery_beat=True)
    fleet = Fleet(project.server.url, "resque")
    project.run("pause", "--queue", "celery")
    project.start()
    project.client("""
        for n in range(4):
            kind = "json" if n % 2 else "pickle"
            mark.apply_async([f"n{n}"], serializer=kind, priority=3 * (n == 0))
        mark.apply_async(["later"], countdown=600)
        crash.delay()
        hold.delay("gate")
    """)
    [queue] = listed(project, "queues")
    assert [queue[name] for name in ("name", "engine", "waiting", "paused")] == [
        *("celery", "celery", 7, True)
    ]
    until(lambda: fleet.pools() and fleet.counts().waiting == 7)  # from the default namespace
    project.redis.config_resetstat()
    time.sleep(1)
    assert project.redis.info("commandstats")["cmdstat_evalsha"]["calls"] < 40
    rows = [row for n in (0, 2) for row in fleet.all_jobs("waiting", Filter(grep=f"n{n}"))]
    assert fleet.cancel(row.ref for row in rows) == Changed(done=2) and not project.events()
    until(lambda: all(status(project, row.id) == "REVOKED" for row in rows))

    fleet.resume("celery")
    project.await_event("start")
    [held] = fleet.all_jobs("running")
    project.run("jobs", "cancel", held.id)
    until(lambda: status(project, held.id) == "REVOKED")
    assert fleet.run_now([row.ref for row in fleet.all_jobs("scheduled")]) == Changed(done=1)
    project.await_event("mark", "later")
    until(fleet.schedules)
    project.run("schedules", "run", "yearly")
    project.await_event("mark", "by hand")
    assert project.values("mark") == ["n1", "n3", "later", "by hand"]

    [group] = until(lambda: listed(project, "failed", "summary"))
    assert (group["job"], group["engine"]) == ("tasks.crash", "celery")
    project.open("mended")
    crashes = len(project.events("crash"))
    project.run("failed", "retry", "--job", "*.crash")
    project.await_event("crash", count=crashes + 1)


def test_a_pool_of_two_engines_shows_both_after_it_has_stopped(project):
    project.app()
    project.config("""
        default: 1
        celery: 1
        settings: {app: [jobs, 'tasks:app'], groups: {celery: {engine: celery}}}
    """)
    fleet = Fleet(project.server.url, "resque")
    fleet.pause()
    project.client("mark.delay(1), mark.delay(2)")
    project.push("note")
    project.start()
    until(lambda: fleet.counts().waiting == 3)
    project.run("stop")
    assert not project.events()
    assert [(q.name, q.engine) for q in fleet.queues()] == [("celery",) * 2, ("default", "native")]
    assert fleet.clear_queue(fleet.queues()[0].ref) == Changed(done=2)
    assert not project.redis.exists("celery")


def test_tasks_cancelled_with_no_pool_running_are_revoked_by_the_next(project):
    member, whole, later = project.client("""
        result = chord([add.s(1, 2), add.s(3, 444)])(mark.s())
        print(result.parent[1].id, result.id, mark.apply_async(["later"], countdown=600).id)
    """).split()
    project.run("jobs", "cancel", member)
    project.start()
    until(lambda: (status(project, member), status(project, whole)) == ("REVOKED", "FAILURE"))
    until(lambda: listed(project, "jobs", "list", "--state", "scheduled"))
    project.run("jobs", "cancel", later)
    until(lambda: status(project, later) == "REVOKED")
    until(lambda: not project.redis.keys("*cancelled*"))
