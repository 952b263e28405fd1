"""What any pool offers, with Celery's tasks: autoscaling, metrics, and groups of other engines."""

import json
import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from support import until
from support.web import Web

pytestmark = pytest.mark.full


def test_a_range_grows_from_nothing_and_the_metrics_follow(project):
    web = Web()
    project.pool("celery: 0..3\nother: 0", http=web.port)
    pool = project.start()
    assert not pool.workers()
    project.client("""
        fail.delay("no"), add.apply_async([1, 1], countdown=600)
        for gate in "abcde": hold.apply_async([gate], priority=0 if gate == "a" else 6)
    """)
    project.await_event("start", count=3)

    def has(wanted):
        families = text_string_to_metric_families(web.get("/metrics")[1])
        found = [sample for family in families for sample in family.samples]
        return wanted == {
            (name, *labels): sum(
                sample.value
                for sample in found
                if sample.name == f"jobpool_{name}" and set(labels) <= {*sample.labels.values()}
            )
            for name, *labels in wanted
        }

    wanted = {("queue_length", "celery"): 2, ("workers", "celery", "busy"): 3}
    wanted |= {("delayed_jobs",): 1, ("failed_jobs",): 1}
    until(lambda: has(wanted | {("attempt_failures_total", "tasks.fail"): 1}))
    project.open(*"abcde")
    until(lambda: has({("queue_length", "celery"): 0, ("attempts_total", "tasks.hold"): 5}))


def test_worker_direct_reaches_the_pool_by_its_name(project):
    project.tasks(worker_direct=True)
    project.pool(celery_hostname="east@here")
    project.start()
    project.client("""
        from celery.utils import worker_direct
        mark.apply_async(["elsewhere"], queue=worker_direct("west@there"))
        mark.apply_async(["direct"], queue=worker_direct("east@here"))
    """)
    project.await_event("mark")
    assert project.values("mark") == ["direct"]


@pytest.mark.parametrize("is_running", [True, False])
def test_failed_covers_native_and_celery_groups_alike(project, new_server, is_running):
    broker = new_server().start()
    project.app("@app.job\ndef breaks(): raise KeyError")
    project.tasks(broker_url=broker.url)
    groups = {"celery": {"engine": "celery"}}
    project.pool("default: 1\ncelery: 1", engine="native", app=["jobs", "tasks"], groups=groups)
    pool = project.start()
    project.push("breaks")
    project.client("fail.apply_async(['no'], task_id='task')")

    def failed():
        listed = json.loads(project.run("failed", "list", "--json").stdout)
        return sorted(row["job"] for row in listed["failures"])

    until(lambda: failed() == ["jobs.breaks", "tasks.fail"])
    project.run("pause")
    if not is_running:
        pool.signal(signal.SIGTERM)
        pool.wait()
    assert "ValueError" in project.run("failed", "show", "task").stdout
    project.run("failed", "retry", "--all")
    assert failed() == []
    assert len(project.waiting()) == broker.client.llen("celery") == 1


def test_a_broadcast_queue_is_left_to_others_if_no_group_serves_it(project):
    project.tasks("""
        from kombu import Queue
        from kombu.common import Broadcast
        app.conf.task_queues = [Queue("celery"), Broadcast("all")]
        app.conf.task_routes = {"tasks.add": {"queue": "all", "exchange": "all"}}
    """)
    project.pool("'*,!all': 1")
    project.start()
    project.client("add.delay(1, 1), mark.delay('served')")
    project.await_event("mark", "served")
    queues = json.loads(project.run("status", "--json").stdout)["queues"]
    assert [queue["name"] for queue in queues] == ["celery"]

    project.pool("'*': 1")
    assert "all is a broadcast queue" in project.run("check", "--load", status=2).stderr
