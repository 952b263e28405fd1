"""One manager takes over from another, by `jobpool swap` or `--hot-swap`."""

import fcntl
import itertools
import json
import signal
import threading
import time
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support import Pool, alive, free_port, holds_for, until

TIMED = """
    @app.job
    def timed(queue, number):
        record("begin", [queue, number])
        time.sleep(0.01)
        record("finish", [queue, number])
"""
GATED_IMPORT = """
    record("importing")
    while not is_open("import"):
        time.sleep(0.01)
"""


@contextmanager
def meanwhile(step):
    """Repeats `step` in a thread, and fails if it ever does."""
    over = threading.Event()

    def repeat():
        while not over.wait(0.01):
            step()

    with ThreadPoolExecutor(1) as executor:
        repeating = executor.submit(repeat)
        try:
            yield
        finally:
            over.set()
            repeating.result()


def status(site):
    return json.loads(site.run("status", "--json").stdout)


def is_locked(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_under_load_every_job_runs_once_and_no_group_exceeds_its_count(site):
    counts, pushed, numbers = {"single": 1, "wide": 3}, [], itertools.count()
    site.config("single: 1\nwide: 3")
    site.app(TIMED)
    hot_swap = ("--daemon", "--hot-swap")
    assert "no pool was running" in site.run(*hot_swap).stdout

    def keep_queues_full():
        for queue in counts:
            while site.redis.llen(f"resque:queue:{queue}") < 8:
                pushed.append((queue, next(numbers)))
                site.push("timed", *pushed[-1], queue=queue)

    def workers_seen():
        return {event["pid"] for event in site.events("finish")}

    with meanwhile(keep_queues_full):
        until(lambda: len(workers_seen()) == 4)
        for crews, command in enumerate([["reload"], hot_swap, ["swap"]], start=2):
            site.run(*command)
            until(lambda crews=crews: len(workers_seen()) == 4 * crews)
    site.await_event("finish", count=len(pushed))
    site.run("stop")

    for kind in ("begin", "finish"):
        assert sorted(map(tuple, site.values(kind))) == sorted(pushed)
    running = Counter()
    for event in site.events():
        queue = event["value"][0]
        running[queue] += 1 if event["kind"] == "begin" else -1
        assert running[queue] <= counts[queue]
    singles = [number for queue, number in site.values("begin") if queue == "single"]
    assert singles == sorted(singles)
    assert not site.failures()


def test_a_free_slot_passes_at_once_and_a_busy_one_when_its_job_ends(site, deploy):
    site.config("default: 2\nreports: 1")
    command = deploy()
    old = Pool(site.pid())
    site.hold("long")
    site.hold("report", queue="reports")
    site.run(*command)
    new = Pool(site.pid())

    site.push("note", "second report", queue="reports")
    site.push("note", "short")
    assert site.await_event("note", "short")["pid"] in new.workers()
    holds_for(0.2, lambda: site.waiting("reports"))
    site.open("report", "long")
    assert site.await_event("note", "second report")["pid"] in new.workers()
    old.wait()
    assert sorted(site.values("end")) == ["long", "report"]


@pytest.mark.matrix
@pytest.mark.parametrize("deploy", ["swap", "hot-swap"], indirect=True)
def test_pidfile_lock_and_port_pass_on_without_a_gap(site, deploy):
    port, lock, named = free_port(), site.path / "tmp/jobpool.lock", []
    site.config(f"default: 1\nsettings: {{http: '127.0.0.1:{port}'}}")
    command = deploy()
    old = Pool(site.pid())
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def probe():
        named.append(site.pid())
        assert is_locked(lock)
        direct.open(f"http://127.0.0.1:{port}/health", timeout=20).close()

    with meanwhile(probe):
        until(lambda: named)
        site.run(*command)
        old.wait()
        seen = len(named)
        until(lambda: len(named) > seen + 1)
    assert [pid for pid, _ in itertools.groupby(named)] == [old.pid, status(site)["pid"]]

    site.run("stop")
    assert not site.pidfile.exists()
    until(lambda: not is_locked(lock))


def test_scale_and_pause_outlast_a_swap_also_when_given_during_it(site, deploy):
    command = deploy()
    site.run("scale", "default", 3)
    site.app(GATED_IMPORT)
    swapping = site.spawn(*command)
    site.await_event("importing")
    site.run("pause")
    site.push("note", "waits")
    site.open("import")
    assert swapping.wait() == 0

    Pool(site.pid()).await_workers(3, "Paused")
    assert len(site.waiting()) == 1
    site.run("resume")
    site.await_event("note", "waits")


def test_the_new_workers_take_no_job_until_all_are_ready(site, deploy):
    site.config("default: 1\nslow: 1")
    command = deploy()
    old = site.pid()
    site.config("default: 2\nslow: 1")
    site.app("""
        @app.after_fork
        def connect(worker):
            if worker.group == "slow":
                hold("hook")
    """)
    site.hold("job")
    site.push("note", "next")
    swapping = site.spawn(*command)
    site.await_event("start", "hook")
    holds_for(0.3, lambda: site.waiting() and site.pid() == old)
    site.open("hook")
    assert swapping.wait() == 0
    site.await_event("note", "next")


def test_a_release_fires_no_cron_before_it_has_taken_over(site):
    site.start()
    site.app("""
        app.after_fork(lambda worker: hold("hook"))

        @app.cron("* * * * * *", queue="unserved")
        def every_second(): ...
    """)
    site.spawn("swap")
    site.await_event("start", "hook")
    holds_for(1.2, lambda: not site.waiting("unserved"))
    site.open("hook")
    until(lambda: site.waiting("unserved"))


def test_kill_others_replaces_this_pool_and_no_other_apps(site, new_site):
    neighbour = new_site(site.server, "blog")
    neighbour.env["XDG_STATE_HOME"] = site.env["XDG_STATE_HOME"]
    other, old = neighbour.start(), site.start()
    workers = other.workers()
    site.start("--kill-others")
    assert old.wait() == 0
    site.run("stop")
    site.run("stop", status=3)
    assert other.workers() == workers
    assert "stopping" not in neighbour.log()


@pytest.mark.parametrize(
    "number",
    [signal.SIGQUIT, pytest.param(signal.SIGTERM, marks=pytest.mark.full)],
    ids=["QUIT", "TERM"],
)
def test_a_stop_reaches_every_generation(site, swap, number):
    site.config("default: 3\nsettings: {shutdown_timeout: 0.2}")
    first = site.start()
    workers = [site.hold("first")]
    for gate in ("second", "third"):
        current = swap()
        workers.append(site.hold(gate))
    current.signal(number)

    if number == signal.SIGQUIT:
        site.await_log("stopping")
        site.open("third")
        site.await_event("end", "third")
        holds_for(0.4, lambda: all(map(alive, [current.pid, *workers[:2]])))
        site.open("first", "second")
    assert first.wait() == 0
    until(lambda: not site.processes())
    put_back = sorted(job["args"][0] for job in site.waiting())
    assert sorted(site.values("end") or put_back) == ["first", "second", "third"]
    assert bool(put_back) == (number == signal.SIGTERM)


def test_swaps_at_once_leave_one_current_pool(site):
    first = site.start()
    swaps = [site.spawn("swap") for _ in range(2)]
    assert [each.wait() for each in swaps] == [0, 0]
    current = Pool(site.pid())
    until(lambda: len(site.processes()) == 4)  # a stand-in, a manager, a housekeeper and a worker
    assert status(site)["pid"] == current.pid
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    until(lambda: not site.processes())


@pytest.mark.full
def test_a_swap_that_waits_behind_a_hot_swap_leaves_that_pool_alone(site):
    first = site.start()
    site.app(GATED_IMPORT)
    hot = site.spawn("--hot-swap", "--pidfile", site.pidfile)
    site.await_event("importing")
    swapping = site.spawn("swap")
    site.await_log("starting a successor")
    site.open("import")
    assert (swapping.wait(), first.wait()) == (1, 0)
    assert "has taken over meanwhile" in site.log()
    site.push("note", "after")
    assert site.await_event("note", "after")["pid"] in hot.workers()


@pytest.mark.full
def test_hot_swap_does_not_wait_for_ever_behind_a_start_that_hangs(site):
    site.app(GATED_IMPORT)
    hanging = site.spawn()
    site.await_event("importing")
    said = site.run("--hot-swap", env={"JOBPOOL_BOOT_TIMEOUT": "0.2"}, status=1).stderr
    assert f"(pid {hanging.pid}) is still starting" in said


def test_a_stop_during_a_swap_stops_both(site, deploy):
    command = deploy()
    site.app(GATED_IMPORT)
    swapping = site.spawn(*command)
    site.await_event("importing")
    site.run("stop")
    assert swapping.wait() == 1
    assert "stopped before it was ready" in site.log()
    until(lambda: not site.processes())
    assert not site.pidfile.exists()


@pytest.mark.full
def test_a_swap_goes_on_when_its_caller_hangs_up(site):
    first = site.start()
    site.app(GATED_IMPORT)
    swapping = site.spawn("swap")
    site.await_event("importing")
    swapping.signal(signal.SIGKILL)
    site.open("import")
    until(lambda: site.pid() != first.pid)
    site.run("health")


def test_signals_to_a_draining_manager_concern_only_its_own_workers(site):
    site.config("default: 2")
    old = site.start()
    busy = site.hold("long")
    new = site.start("--hot-swap")
    workers = new.await_workers(2)
    for number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM, signal.SIGTERM):
        old.signal(number)
    until(lambda: old.workers() == {busy})
    holds_for(0.2, lambda: old.workers() == {busy})

    old.signal(signal.SIGINT)
    assert old.wait() == 0
    assert site.await_event("start", "long", count=2)["pid"] in workers
    assert (site.pid(), new.workers()) == (new.pid, workers)


def test_reload_and_stop_wait_for_their_outcome(site):
    pool = site.start()
    site.config("default: many")
    assert "pool.yml, line 1" in site.run("reload", status=2).stderr
    site.config("default: 2")
    assert "default: 2" in site.run("reload").stdout

    site.hold("last")
    stopping = site.spawn("stop")
    site.await_log("stopping")
    assert "stopping" in site.run("swap", status=1).stderr
    assert stopping.process.poll() is None
    site.open("last")
    assert stopping.wait() == 0
    assert not alive(pool.pid)
    assert site.values("end") == ["last"]


def test_term_too_late_to_stop_a_takeover_lets_the_new_workers_start_no_job(site):
    site.run("--daemon")
    old = Pool(site.pid("tmp/pids/jobpool.pid"))
    site.app("""
        import sys
        from jobpool.pool.log import log

        def before_the_pidfile(event, arguments):
            if event == "open" and str(arguments[0]).endswith(".pid.lock") and not is_open("door"):
                hold("door")

        sys.addaudithook(before_the_pidfile)
        log.addFilter(lambda line: "is ready" not in line.getMessage() or not hold("signals"))
    """)
    site.spawn("swap")
    new = Pool(site.await_event("start", "door")["pid"])
    old.signal(signal.SIGTERM)
    old.wait()
    site.push("hold", "new")
    site.open("door")
    site.await_event("start", "signals")  # it has let its workers go ahead, and seen no signal yet
    new.await_workers(0)
    site.open("signals")
    until(lambda: not site.processes())
    assert [job["args"] for job in site.waiting()] == [["new"]]


@pytest.mark.full
@pytest.mark.parametrize("delay", [milliseconds / 1000 for milliseconds in range(0, 80, 4)])
def test_term_at_any_moment_of_a_takeover_stops_everything(site, delay):
    site.config("default: 2\nsettings: {shutdown_timeout: 0.1}")
    first = site.start()
    site.app("app.after_fork(lambda worker: hold('hook'))")
    site.hold("old")
    swapping = site.spawn("swap")
    site.await_event("start", "hook", count=2)
    site.open("hook")
    time.sleep(delay)
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    swapping.wait()
    until(lambda: not site.processes())
    assert [job["args"] for job in site.waiting()] == [["old"]]
    assert not site.pidfile.exists()
