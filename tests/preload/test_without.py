"""`preload: false`: each process imports the app for itself, and all else stays the same."""

import os
import signal
import socket
import sys
import time
import urllib.request

import pytest

from support import until

APP = """
import atexit

IMPORTED_IN, RELEASE = os.getpid(), "one"
record("import", RELEASE)
atexit.register(record, "atexit")

@app.job
def who():
    record("who", RELEASE, imported_in=IMPORTED_IN)
"""


@pytest.fixture
def site(site):
    site.app(APP)
    site.config("default: 1\nsettings: {preload: false}")
    return site


def ask_who(site):
    count = len(site.events("who")) + 1
    site.push("who")
    event = site.await_event("who", count=count)
    assert event["imported_in"] == event["pid"]
    return event


def test_a_swap_brings_new_code_and_the_count_holds_meanwhile(site):
    site.start()
    old = site.hold("old")
    site.app(APP.replace("one", "two"))
    site.run("swap")
    site.push("who")
    site.open("old")
    event = site.await_event("who", "two")
    assert event["imported_in"] == event["pid"] != old
    assert event["at"] > site.await_event("end", "old")["at"]
    assert site.await_event("atexit")["pid"] == old


@pytest.mark.full
def test_code_on_disk_reaches_no_worker_without_a_swap(site):
    site.write("shop/__init__.py", "")
    site.write("shop/prices.py", "VAT = 19")
    site.app(f"{APP}\nfrom shop import prices\nRELEASE += str(prices.VAT)")
    pool = site.start()
    site.app("raise ValueError('a bad release')")
    (site.path / "shop/prices.py").unlink()
    assert "a bad release" in site.run("swap", status=1).stderr
    assert "a bad release" in site.run("check", "--load", status=1).stderr

    killed = site.hold("job")
    os.kill(killed, signal.SIGKILL)
    recovered = site.await_event("start", "job", count=2)["pid"]
    site.open("job")
    assert ask_who(site)["value"] == "one19"
    site.run("reload")
    pool.await_workers(1, other_than={killed, recovered})
    assert ask_who(site)["value"] == "one19"


@pytest.mark.full
def test_a_release_that_only_workers_cannot_import_changes_nothing(site):
    pool = site.start()
    workers = pool.await_workers(1)
    site.app("os.mkdir(SITE / 'only-once')")
    assert "FileExistsError" in site.run("swap", status=1).stderr
    assert {ask_who(site)["pid"]} == workers


def test_hooks_the_loader_and_cron(site):
    more = """
for name in ("before_fork", "after_spawn", "after_fork", "before_exit"):
    getattr(app, name)(lambda *_, name=name: record(name))

@app.config_loader
def counts(environment):
    record("loader", IMPORTED_IN == os.getpid())
    return {"default": 2}

@app.cron("* * * * * *")
def tick():
    record("tick")
"""
    site.app(APP + more)
    pool = site.start()
    workers = pool.await_workers(2)
    assert site.await_event("tick")["pid"] in workers
    site.run("stop")

    def pids(kind):
        return sorted(event["pid"] for event in site.events(kind))

    assert set(site.values("loader")) == {True}
    assert pids("before_fork") == pids("import")
    assert pids("after_spawn") == [pool.pid] * 2
    assert pids("after_fork") == pids("before_exit") == sorted(workers)


def test_a_worker_keeps_the_connections_of_its_own_import(site):
    site.app("""
        import socket
        here, there = socket.socketpair()

        @app.job
        def talk():
            here.sendall(b"hello")
            record("heard", there.recv(5).decode())
    """)
    site.start()
    site.push("talk")
    site.await_event("heard", "hello")


def test_a_daemons_workers_log_as_it_does_and_leave_if_it_is_killed(site):
    site.run("--daemon", "--log-format", "json", "--pidfile", site.pidfile)
    site.push("fail", "no luck")
    until(lambda: any(s[:1] == "{" and "no luck" in s for s in site.log().splitlines()))
    os.kill(site.pid(), signal.SIGKILL)
    until(lambda: not site.processes())


def test_fork_per_job_gives_each_job_a_process_that_has_imported_the_app(site):
    site.config("default: 1\nsettings: {preload: false, fork_per_job: true}")
    site.start()
    assert ask_who(site)["pid"] != ask_who(site)["pid"]


def test_a_custom_engine(site):
    loop = """
def loop(worker):
    record("loop", IMPORTED_IN == os.getpid())
    while worker.proceed():
        worker.wait(1)
"""
    site.app(APP + loop)
    site.config("default: 1\nsettings: {preload: false, engine: 'jobs:loop'}")
    site.start()
    assert site.values("loop") == [True]


def test_the_apps_metrics_are_summed_over_workers(site):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    site.app("""
        import prometheus_client
        SOLD = prometheus_client.Counter("sold", "Items sold.")
        app.job(name="jobs.sell")(lambda: SOLD.inc())
    """)
    site.config(f"default: 1\nsettings: {{preload: false, max_jobs: 1, http: {port}}}")
    site.start()
    site.push("sell")
    site.push("sell")
    url = f"http://127.0.0.1:{port}/metrics"
    until(lambda: b"sold_total 2" in urllib.request.urlopen(url).read())


def test_a_crash_is_reported_with_its_place(site):
    site.app("""
        import ctypes, logging
        logging.basicConfig(filename="app.log")

        @app.job
        def crash():
            ctypes.string_at(0)
    """)
    site.start()
    site.push("crash")
    until(lambda: "in crash" in (site.path / "app.log").read_text())


@pytest.mark.full
def test_a_slow_import_is_no_trouble_to_the_loader_or_to_health(site):
    site.app(f"{APP}\ntime.sleep(13)\napp.config_loader(lambda _: {{'default': 1}})")
    site.run("--daemon")
    os.kill(ask_who(site)["pid"], signal.SIGKILL)
    time.sleep(11)
    site.run("health")
    assert "held up" not in site.log()


def test_what_cannot_work_is_refused(site):
    script = "import jobs, jobpool; jobpool.run(jobs.app)"
    assert 'run("jobs")' in site.run("-c", script, program=sys.executable, status=2).stderr
    site.start()
    site.config("default: 1")
    assert "cannot change preload" in site.run("reload", status=2).stderr


def test_numpy_alone_stays_preloaded(site):
    site.app(f"{APP}\nimport numpy\nnumpy.ones((500, 500)) @ numpy.ones((500, 500))")
    site.config("default: 1")
    pool = site.start()
    assert [event["pid"] for event in site.events("import")] == [pool.pid]
