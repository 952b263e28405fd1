"""The broker's address and options, and the order and routes of its queues."""

import json
import signal
import sys
import tempfile

import pytest
from servers.rigs import Certificate, Replicated

from support import free_port, until

full = pytest.mark.full
SEND = """
    for value, queue, priority in [("b9", "b", 9), ("b1", "b", 0), ("b2", "b", 0), ("a5", "a", 5),
                                   ("a1", "a", 0), ("a2", "a", None)]:
        mark.apply_async([value], queue=queue, priority=priority)
"""
OWN = {"global_keyprefix": "{shop}:", "sep": ":", "priority_steps": list(range(10))}


@pytest.mark.parametrize(
    ("options", "order"),
    [
        (OWN, "b1 a1 b2 a2 a5 b9"),
        pytest.param({"queue_order_strategy": "priority"}, "b1 b2 a1 a2 a5 b9", marks=full),
        pytest.param({"queue_order_strategy": "sorted"}, "a1 a2 b1 b2 a5 b9", marks=full),
    ],
)
@pytest.mark.usefixtures("each_celery")
def test_priorities_and_the_order_of_queues(project, options, order):
    project.tasks(broker_transport_options=options)
    project.pool("b,a: 1")
    project.client(SEND)
    project.run("--burst")
    assert project.values("mark") == order.split()


@full
def test_routes_globs_and_a_redis_that_forgets(project):
    project.tasks("""
        from kombu import Exchange, Queue
        news = Exchange("news", "topic")
        app.conf.task_queues = [Queue("feeds", news, "feed.#")]
        app.conf.task_default_queue = "feeds"
        signals.celeryd_after_setup.connect(
            lambda instance, **_: instance.app.amqp.queues.select_add("added"), weak=False)
    """)
    project.pool("feeds,tenant.*: 1")
    project.start()
    routed = "mark.apply_async([{!r}], exchange=news, routing_key='feed.rss', declare=[news])"
    project.client(routed.format("routed"))
    project.client("for q in ('tenant.acme', 'added'): mark.apply_async([q], queue=q)")
    project.await_event("mark", count=3)
    assert set(project.values("mark")) == {"routed", "tenant.acme", "added"}

    project.redis.flushall()
    until(lambda: project.redis.exists("_kombu.binding.news"))
    project.client(routed.format("again"))
    project.await_event("mark", "again")


@full
def test_stock_workers_serve_the_same_queue(project):
    project.start()
    stock = ["-m", "celery", "-A", "tasks", "worker", "-P", "solo", "--without-mingle"]
    worker = project.spawn(*stock, "--prefetch-multiplier=1", program=sys.executable)
    project.client("hold.delay('a'), hold.delay('b'), hold.delay('c')")
    until(lambda: len(project.events("start")) == 2)
    assert worker.pid in {event["pid"] for event in project.events("start")}
    project.open("a", "b", "c")

    project.client("""
        marks = group(mark.s(n).set(countdown=n % 3 / 10) for n in range(100))
        assert chord(marks)(total.s()).get(timeout=30) == 4950
    """)
    assert sorted(project.values("mark")) == list(range(100))
    worker.signal(signal.SIGTERM)


def runs_a_task(project, **conf):
    project.tasks(result_backend=None, **conf)
    pool = project.start()
    project.client("mark.apply_async(['there'], countdown=0.01)")
    project.await_event("mark", "there")
    assert "secret" not in project.log() + project.run("status", "--json").stdout
    return pool


@full
def test_a_password_and_a_database(new_server, new_project):
    server = new_server(password="secret/#?").start()
    url = server.url.replace("//", "//:secret%2F%23%3F@").removesuffix("0") + "3"
    runs_a_task(new_project(server), broker_url=url)


@full
def test_a_socket(new_server, new_project):
    with tempfile.TemporaryDirectory() as short:
        server = new_server("--unixsocket", f"{short}/r.sock", password="secret").start()
        url = f"redis+socket://:secret@{short}/r.sock?virtual_host=2"
        runs_a_task(new_project(server), broker_url=url)


@full
@pytest.mark.parametrize("form", ["in the URL", "in a setting"])
def test_tls(new_server, new_project, tmp_path, form):
    certificate, port = Certificate(tmp_path), free_port()
    project = new_project(new_server(*certificate.serving_on(port)).start())
    if form == "in the URL":
        url = f"rediss://127.0.0.1:{port}/0?ssl_cert_reqs=required&{certificate.query}"
        runs_a_task(project, broker_url=url)
    else:
        options = dict(each.split("=") for each in certificate.query.split("&"))
        options["ssl_cert_reqs"] = 2
        runs_a_task(project, broker_url=f"redis://127.0.0.1:{port}", broker_use_ssl=options)


@full
def test_sentinels_and_a_failover(new_server, new_project, tmp_path):
    rig = Replicated(tmp_path, new_server)
    try:
        ports = (free_port(), rig.sentinel.start().port)
        url = ";".join(f"sentinel://:data-secret@127.0.0.1:{port}" for port in ports)
        options = {"master_name": "main", "sentinel_kwargs": {"password": "watch-secret"}}
        project = new_project(rig.master)
        runs_a_task(project, broker_url=url, broker_transport_options=options)
        rig.crash_master()
        until(rig.has_failed_over, timeout=60)
        project.client("mark.delay('after')")
        project.await_event("mark", "after")
    finally:
        rig.sentinel.stop()


@full
def test_the_commands_count_all_of_a_queues_lists(project):
    project.pool("celery: 1\nidle: 0")
    project.client("""
        for priority in (0, 4, 9): add.apply_async([1, 1], queue="idle", priority=priority)
        add.apply_async([1, 1], countdown=600)
        fail.apply_async(["no"], priority=9, task_id="f", retries=3)
    """)
    assert "idle" in project.run("check", "--load", status=None).stdout
    pool = project.start()
    until(project.failures)

    status = json.loads(project.run("status", "--json").stdout)
    assert {q["name"]: q["waiting"] for q in status["queues"]} == {"celery": 0, "idle": 3}
    assert (status["delayed"], status["failed"]) == (1, 1)
    project.run("health")
    pool.signal(signal.SIGTERM)
    pool.wait()

    (row,) = json.loads(project.run("failed", "list", "--json").stdout)["failures"]
    assert (row["job"], row["job_id"], row["queue"]) == ("tasks.fail", "f", "celery")
    project.run("failed", "retry", "f")
    (retried,) = project.redis.lrange("celery\x06\x169", 0, -1)
    assert json.loads(retried)["headers"]["retries"] == 0 and not project.failures()
