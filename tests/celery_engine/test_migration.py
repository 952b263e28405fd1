"""From Celery's own workers to a pool and back, as docs/celery-migration.md says."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from support import until

full = pytest.mark.full
ROOT = Path(__file__).parents[2]
EXAMPLE, PAGE = ROOT / "examples/celery", (ROOT / "docs/celery-migration.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def shell(project):
    return {
        "program": "sh",
        "env": {"PATH": f"{Path(sys.executable).parent}:{project.env['PATH']}"},
    }


def start_stock_worker(project, *options):
    command = [
        "-m",
        "celery",
        "-A",
        "tasks",
        "worker",
        "--pool",
        "solo",
        "--without-gossip",
        "--without-heartbeat",
    ]
    return project.spawn(*command, "-n", "stock@%h", *options, program=sys.executable)


def delayed(project):
    return project.redis.zcard("celery-jobpool:jobpool:delayed")


def test_the_page_shows_the_example():
    assert blocks("text") == [(EXAMPLE / "Procfile").read_text()]
    assert blocks("yaml") == [(EXAMPLE / "pool.yml").read_text()]


@full
def test_the_pages_steps_lead_to_a_pool_and_back(project):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    check, start, leave = blocks("sh")
    old = dict(line.split(": ", 1) for line in blocks("text")[0].splitlines())
    reports = project.spawn("-c", f"exec {old['reports']} -l info", **shell(project))
    project.await_log("ready.")
    call = "celery -A shop call shop.tasks.sum_sales --args [1,2] --countdown 3600"
    later = project.run("-c", call, **shell(project)).stdout.strip()
    project.await_log(f"[{later}] received")

    printed = project.run("-ec", check + start, **shell(project)).stdout
    assert "2 nodes online" in printed
    task_id = re.search(r"(?m)^[0-9a-f-]{36}$", printed)[0]
    assert until(lambda: project.result(task_id))["result"] == "sent to ada@example.org"
    project.await_log("the stock is checked")
    assert "0 3 * * *" in project.run("schedules").stdout
    reports.signal(signal.SIGTERM)
    reports.wait()
    until(lambda: delayed(project))

    assert "handed back 1 delayed" in project.run("-ec", leave, **shell(project)).stdout
    project.spawn("-c", f"exec {old['reports']} -l info", **shell(project))
    until(lambda: project.log().count(f"[{later}] received") == 2)


def test_hand_back_returns_delayed_and_limited_tasks_once_no_pool_serves_them(project):
    project.tasks("limited = app.task(name='limited', rate_limit='1/h')(note)")
    pool = project.start()
    project.client("""
        for n in range(120):
            mark.apply_async([n], countdown=3600 + n, task_id=f"later-{n}", priority=3)
        for n in range(4):
            limited.apply_async(["n", n], task_id=f"limited-{n}")""")
    until(lambda: delayed(project) == 120 and not project.redis.llen("celery"))
    until(lambda: project.values("n") == [0])
    refused = project.run("hand-back", status=1)
    assert "123 of celery, which a pool still serves" in refused.stderr
    pool.signal(signal.SIGTERM)
    pool.wait()

    done = project.run("hand-back")
    assert done.stdout == "handed back 120 delayed and 3 rate-limited task(s)\n"

    def ids(key):
        messages = map(json.loads, reversed(project.redis.lrange(key, 0, -1)))
        return [message["headers"]["id"] for message in messages]

    assert ids("celery\x06\x163") == [f"later-{n}" for n in range(120)]
    assert ids("celery") == ["limited-1", "limited-2", "limited-3"]
    assert not [key for kind in ("delayed", "parked*") for key in project.redis.keys(f"*:{kind}")]


@full
@pytest.mark.usefixtures("each_celery")
def test_a_stock_worker_runs_what_was_handed_back_at_its_time_but_not_what_was_revoked(project):
    project.tasks(broker_transport_options={"global_keyprefix": "shop:"})
    project.start()
    began = float(
        project.client("""
        print(time.time())
        for name in "kept", "revoked":
            mark.apply_async([name], countdown=15, task_id=name)
        app.control.revoke("revoked", reply=True, limit=1, timeout=20)""")
    )
    until(lambda: not project.redis.llen("shop:celery"))
    project.run("stop")
    assert re.match("handed back [12] delayed", project.run("hand-back").stdout)
    start_stock_worker(project, "--without-mingle")
    assert project.await_event("mark")["at"] >= began + 15
    assert until(lambda: project.result("revoked"))["status"] == "REVOKED"
    assert project.values("mark") == ["kept"]


@full
@pytest.mark.usefixtures("each_celery")
def test_a_stock_worker_that_starts_beside_a_pool_learns_what_is_revoked(project):
    project.start()
    project.client("""
        app.control.revoke("revoked", reply=True, limit=1, timeout=20)
        for name in "revoked", "kept":
            mark.apply_async([name], queue="stock", task_id=name)""")
    start_stock_worker(project, "-Q", "stock")
    project.await_event("mark")
    assert project.values("mark") == ["kept"]


@full
def test_hand_back_leaves_a_task_that_must_not_run_twice_to_a_pool(project):
    project.pool(recover_after=1)
    pool = project.start()
    project.client("hold.delay('a')")
    project.await_event("start", "a")
    pool.signal(signal.SIGSTOP)
    project.close()
    until(lambda: "1 whose worker has died" in project.run("hand-back", status=None).stderr)
    assert not project.redis.llen("celery")


@full
def test_hand_back_returns_due_tasks_to_their_lists_but_no_lost_one(project):
    pool = project.start()
    project.client("""
        for n in range(3):
            mark.apply_async([n], countdown=3 + n / 2, task_id=str(n), priority=3)
        hold.apply_async(["a"], priority=3)""")
    until(lambda: project.redis.llen("celery.jobpool-first") == 3)
    project.run("pause")
    os.kill(project.await_event("start", "a")["pid"], signal.SIGKILL)
    until(lambda: project.redis.llen("celery.jobpool-first") == 4)
    pool.signal(signal.SIGTERM)
    pool.wait()

    done = project.run("hand-back", status=1)
    assert "handed back 3 delayed" in done.stdout and "1 whose worker has died" in done.stderr
    messages = map(json.loads, project.redis.lrange("celery\x06\x163", 0, -1))
    assert [message["headers"]["id"] for message in messages] == ["2", "1", "0"]
    assert project.redis.llen("celery.jobpool-first") == 1


@full
def test_hand_back_finds_the_broker_of_a_pool_that_has_native_groups_too(project):
    project.app()
    groups = {"celery": {"engine": "celery"}}
    project.pool("default: 1\ncelery: 1", engine="native", app=["jobs", "tasks"], groups=groups)
    project.start()
    project.client("add.apply_async([1, 2], countdown=3600)")
    until(lambda: delayed(project))
    project.run("stop")
    assert "handed back 1 delayed" in project.run("hand-back").stdout


@pytest.mark.full
def test_check_counts_the_apps_tasks(project):
    assert '"tasks.add"' in project.run("check", "--load", "--json").stdout
