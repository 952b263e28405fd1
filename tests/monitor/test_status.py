import json
import signal
import time

import pytest

from jobpool.queue.admin import PAGE
from support import Pool, until

ESCAPES = "\x1b[2J\nforged [bold]"


def test_status_shows_workers_queues_and_counts(site, status):
    site.config("default: 2\nidle: 0")
    pool = site.start()
    site.python("jobs.fail.enqueue('no'); jobs.note.options(delay=900).enqueue()")
    until(site.failures)
    busy = site.hold("gate")
    began = time.monotonic()
    site.python("jobs.note.options(queue='idle').enqueue_many([(1,), (2,)])")

    seen = status()
    assert (seen["pid"], seen["healthy"], seen["delayed"], seen["failed"]) == (pool.pid, True, 1, 1)
    workers = {worker["pid"]: worker for worker in seen["workers"]}
    assert set(workers) == pool.workers()
    assert {(w["pid"] == busy, w["group"], w["state"], w["job"]) for w in workers.values()} == {
        (True, "default", "busy", "jobs.hold"),
        (False, "default", "idle", None),
    }
    assert workers[busy]["running_for"] > 0
    assert 0 < workers[busy]["memory"] < seen["memory"]["used"]
    assert seen["memory"]["saved"] > 0
    default, idle = seen["queues"]
    assert (default["waiting"], default["oldest"], default["groups"]) == (0, None, ["default"])
    assert 0 < default["wait"]["p50"] <= default["wait"]["p99"]
    assert (idle["waiting"], idle["lower_bound"], idle["groups"]) == (2, False, [])
    assert 0 < idle["oldest"] < time.monotonic() - began
    assert seen["groups"][0]["jobs"]["failed"] == 1

    text = site.run("status").stdout
    assert "jobs.hold (default)" in text
    assert "jobs wait in idle, which no group of this pool serves" in text


def test_jobs_without_a_timestamp_wait_at_least_since_they_were_first_seen(site, queue):
    site.start()
    site.hold("gate")
    began = time.monotonic()
    site.redis.rpush("resque:queue:default", '{"class":"jobs.note","args":[],"x":{"at":5}}')
    first = queue("default")["oldest"]
    later = queue("default")
    assert later["lower_bound"]
    assert first < later["oldest"] < time.monotonic() - began
    assert ">=" in site.run("status").stdout

    site.open("gate")
    site.await_event("note")
    wait = queue("default")["wait"]
    assert wait["lower_bound"]
    assert later["oldest"] <= wait["p99"] < time.monotonic() - began


def test_odd_queues_are_shown_as_text_and_hide_no_others(site, status):
    site.config('"*,!*forged*,!unlisted": 1')
    site.redis.sadd("resque:queues", "broken", b"caf\xe9")
    site.redis.set("resque:queue:broken", "not a list")
    site.redis.rpush("resque:queue:unlisted", "x" * 2_000_000)
    site.push("note", queue=ESCAPES)
    site.start()
    assert {q["name"]: (q["waiting"], bool(q["groups"])) for q in status()["queues"]} == {
        ESCAPES: (1, False),
        "broken": (0, True),
        "caf\\xe9": (0, True),
        "unlisted": (1, False),
    }
    text = site.run("status").stdout
    assert "\\x1b[2J\\nforged [bold]" in text
    assert all(line.isprintable() for line in text.split("\n"))


@pytest.mark.full
def test_workers_of_an_older_release_are_shown_until_they_end(site, status):
    site.start()
    old = site.hold("gate")
    site.run("swap")
    workers = {w["pid"] == old: (w["old_release"], w["job"]) for w in status()["workers"]}
    assert workers == {True: (True, "jobs.hold"), False: (False, None)}
    assert "busy, old release" in site.run("status").stdout


def test_the_memory_of_a_forked_job_counts_as_its_workers(site, status):
    site.config("default: 1\nsettings: {fork_per_job: true}")
    site.app("""
        @app.job
        def hoard():
            kept = b"x" * 60_000_000
            hold("gate")
    """)
    site.start()
    site.push("hoard")
    site.await_event("start")
    assert status()["workers"][0]["memory"] > 60_000_000


def test_signal_29_logs_the_status_and_hands_it_to_hooks(site, status):
    site.app("app.on_info(lambda status: record('info', status))")
    pool = site.start()
    worker, printed = site.hold("gate"), status()
    pool.signal(29)
    given = site.await_event("info")["value"]
    assert given.keys() == printed.keys()
    assert [(w["pid"], w["job"]) for w in given["workers"]] == [(worker, "jobs.hold")]
    assert "jobs.hold (default)" in site.log()


@pytest.mark.full
def test_stacks_reach_a_job_that_is_stuck_in_c_code(site):
    site.config("default: 2")
    site.app("""
        import re

        @app.job
        def backtrack():
            record("start")
            re.match("(a+)+$", "a" * 64 + "b")
    """)
    site.start()
    site.push("backtrack")
    stuck = site.await_event("start")["pid"]
    Pool(stuck).signal(signal.SIGSTOP)
    assert site.run("stacks").stdout.count("no answer") == 1
    Pool(stuck).signal(signal.SIGCONT)

    text = site.run("stacks", stuck).stdout
    assert text.startswith(f"worker {stuck} of default: busy in jobs.backtrack")
    assert "in backtrack\n" in text
    assert "manager.py" not in text
    assert "no worker 1" in site.run("stacks", 1, status=2).stderr


def test_without_a_pool_the_commands_exit_with_3(site):
    for command in ("status", "top", "health --live", "stacks", "scale default 2", "pause"):
        assert "no pool is running" in site.run(*command.split(), status=3).stderr


def test_no_password_and_no_argument_is_shown(new_server, new_site):
    server = new_server(password="hunter2").start()
    site = new_site(server)
    site.env["REDIS_URL"] = server.url.replace("//", "//:hunter2@")
    site.app("""
        @app.job
        def crash(secret):
            raise ValueError("\\x1b[2J\\nforged")
    """)
    pool = site.start("--log-format", "json")
    site.push("crash", "swordfish")
    site.push("unknown", "swordfish")
    site.redis.rpush("resque:queue:default", '{"class": "jobs.note", "args": "swordfish"}')
    site.push("note", "swordfish", "one too many")
    site.hold("swordfish")
    shown = [*pool.children("").values(), site.run("status").stdout, site.run("stacks").stdout]
    server.stop()
    shown += [site.run("status", "--json").stdout, site.run("health", status=1).stdout]
    site.await_log("***")
    assert not [text for text in (*shown, site.log()) if "hunter2" in text or "swordfish" in text]
    messages = [json.loads(line)["message"] for line in site.log().splitlines()]
    assert any("jobs.crash" in message and "forged" in message for message in messages)


def test_an_error_from_a_job_stays_one_line_of_the_log(site):
    site.start()
    site.push("fail", ESCAPES)
    site.await_log("forged")
    for line in site.log().splitlines():
        assert line.isprintable()
        assert " jobpool[" in line


@pytest.mark.full
def test_the_delayed_count_has_other_clients_jobs(site, status):
    seconds = range(4_000_000_000, 4_000_000_000 + PAGE + 1)
    with site.redis.pipeline() as pipeline:
        for second in seconds:
            pipeline.zadd("resque:delayed_queue_schedule", {second: second})
            pipeline.rpush(f"resque:delayed:{second}", "{}", "{}")
        pipeline.execute()
    site.start()
    until(lambda: status()["delayed"] == 2 * len(seconds))
    site.redis.zremrangebyrank("resque:delayed_queue_schedule", 1, -1)
    until(lambda: status()["delayed"] == 2)
