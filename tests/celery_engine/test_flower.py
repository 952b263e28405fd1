"""The real Flower, on a loopback port of its own, against a pool."""

import json
import os
import sys
from urllib.error import URLError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from support import until
from support.server import free_port

pytestmark = [pytest.mark.full, pytest.mark.timeout(300)]
NODE = f"celery@{os.uname().nodename}"


class Flower:
    def __init__(self, project, packages):
        self._port = free_port()
        command = ["-m", "celery", "-A", "tasks", "flower", "--address=127.0.0.1"]
        env = packages | {"FLOWER_UNAUTHENTICATED_API": "true"}
        project.spawn(*command, f"--port={self._port}", program=sys.executable, env=env)

    def text(self, path, method="GET"):
        """None until it answers, or for what it does not know yet."""
        url, body = f"http://127.0.0.1:{self._port}{path}", b"" if method == "POST" else None
        try:
            with build_opener(ProxyHandler({})).open(Request(url, body), timeout=30) as reply:
                return reply.read().decode()
        except URLError as error:
            return error.read().decode() if getattr(error, "code", 0) == 403 else None

    def api(self, path):
        return json.loads(self.text(f"/api{path}") or "{}")

    def await_task(self, id, state):
        until(lambda: self.api(f"/task/info/{id}").get("state") == state)
        return self.api(f"/task/info/{id}")


def test_flower_shows_the_pool_and_its_tasks_and_terminates_one(project, installed):
    project.start()
    flower = Flower(project, installed("--no-deps", "flower", "tornado", "humanize", "pytz"))
    until(lambda: flower.api("/workers?status=1") == {NODE: True})

    project.client("""
        add.apply_async([1, 2], task_id="added")
        fail.apply_async(["no"], task_id="failed")
        mark.apply_async(["later"], task_id="later", countdown=3600)
        hold.apply_async(["a"], task_id="held")""")
    added = flower.await_task("added", "SUCCESS")
    assert (added["name"], added["args"], added["result"]) == ("tasks.add", "[1, 2]", "3")
    assert "ValueError: no" in flower.await_task("failed", "FAILURE")["traceback"]
    assert flower.await_task("later", "RECEIVED")["eta"]
    assert flower.await_task("held", "STARTED")["worker"] == NODE

    def inspected():
        """Flower waits a second for each reply, and else keeps an earlier one."""
        worker = flower.api(f"/workers?refresh=1&workername={NODE}").get(NODE, {})
        parts = worker.get("stats", {}).get("total"), *map(worker.get, ("active", "active_queues"))
        return all(parts) and worker

    worker = until(inspected)
    assert worker["stats"]["total"] == {"tasks.add": 1, "tasks.fail": 1}
    assert [task["id"] for task in worker["active"]] == ["held"]
    assert [queue["name"] for queue in worker["active_queues"]] == ["celery"]
    assert "tasks.hold" in flower.text(f"/worker/{NODE}")
    assert f'flower_worker_online{{worker="{NODE}"}} 1' in flower.text("/metrics")
    assert "jobpool scale" in flower.text(f"/api/worker/pool/grow/{NODE}", "POST")

    project.run("swap")
    assert flower.text("/api/task/revoke/held?terminate=true", "POST")
    flower.await_task("held", "REVOKED")
    project.client("add.apply_async([2, 2], task_id='after')")
    flower.await_task("after", "SUCCESS")
    assert flower.api("/workers?status=1") == {NODE: True}
    project.run("stop")
    until(lambda: flower.api("/workers?status=1") == {NODE: False})
