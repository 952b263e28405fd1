"""Messages that are old, unknown, malformed or not accepted."""

import base64
import json

import pytest

from support import until


def message(body=((1, 2), {}, {}), content_type="application/json", **headers):
    return {
        "body": base64.b64encode(json.dumps(body).encode()).decode(),
        "content-type": content_type,
        "content-encoding": "utf-8",
        "headers": {"task": "tasks.add"} | headers,
        "properties": {"body_encoding": "base64", "delivery_tag": "1"},
    }


BAD = {
    "no id": message(),
    "number": message(id=7),
    "pickle": message(id="pickle", content_type="application/x-python-serialize"),
    "body": message(id="body") | {"body": "bm90IEpTT04="},
    "shape": message([1], id="shape"),
    "kwargs": message([[], [], {}], id="kwargs"),
    "eta": message(id="eta", eta="tomorrow"),
    "limit": message(id="limit", timelimit=["soon", None]),
    "packed": message(id="packed", compression="application/x-gzip"),
    "headers": message() | {"headers": [1]},
    "ours": message(id="ours") | {"jobpool": 3},
}
GARBAGE = [b"\xff", b"[]", b'{"body": 1}', b"[" * 100_000]


@pytest.mark.usefixtures("each_celery")
def test_no_message_is_lost_or_stops_a_worker(project):
    project.tasks("signals.task_rejected.connect(lambda **_: note('rejected'), weak=False)")
    bad = [json.dumps(each).encode() for each in BAD.values()] + GARBAGE
    odd = message(id="odd", weight=float("nan"), text="\ud800", eta="2001-01-01T00:00:00Z")
    project.redis.lpush("celery", *bad, json.dumps(odd))
    project.client("""
        app.conf.task_protocol = 1
        add.apply_async([3, 4], task_id="old", link=mark.s())
        fail.apply_async(["old"])
    """)
    log = project.run("--burst").stdout

    *kept, old = project.failures()
    assert [base64.b64decode(each["raw_base64"]) for each in kept] == bad
    assert (old["payload"]["class"], old["error"]) == ("tasks.fail", "old")
    assert project.result("pickle")["result"]["exc_type"] == "ContentDisallowed"
    assert (project.result("odd")["result"], project.result("old")["result"]) == (3, 7)
    assert project.values("mark") == [7] and project.events("rejected")
    assert "lost its worker" not in log


@pytest.mark.full
def test_an_unknown_task_waits_for_its_release_and_is_then_kept(project):
    project.tasks(
        "signals.task_unknown.connect(lambda name, **_: note('unknown', name), weak=False)"
    )
    patient = message(task="tasks.new", id="new")
    exhausted = message(task="tasks.gone", id="gone") | {"jobpool": {"put_off": 5}}
    project.redis.lpush("celery", json.dumps(patient), json.dumps(exhausted))
    project.start()

    (failure,) = until(project.failures)
    assert (failure["payload"]["class"], failure["exception"]) == ("tasks.gone", "UnknownJob")
    assert project.result("gone")["result"]["exc_type"] == "NotRegistered"
    assert project.values("unknown") == ["tasks.gone"] and project.result("new") is None

    project.tasks("@app.task\ndef new(x, y): return x * y")
    project.run("swap")
    assert until(lambda: project.result("new"))["result"] == 2


@pytest.mark.full
@pytest.mark.usefixtures("each_celery")
def test_arguments_arrive_as_kombu_would_read_them(project):
    project.tasks("""
        import datetime, decimal

        VALUES = [10**30 + 1, -(2**63) - 1, 1.0, 1e-7, float("inf"), "\\ud800", "é", {"a": [None]}]
        VALUES += [datetime.date(2001, 2, 3), decimal.Decimal("1.10")]

        @app.task
        def same(n, value):
            note("same", repr(value) == repr(VALUES[n]))
    """)
    project.client("for n, value in enumerate(VALUES): same.apply_async([n, value], argsrepr='')")
    project.run("--burst")
    assert project.values("same") == [True] * 10
