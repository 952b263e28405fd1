"""The app's hooks, and its config loader."""

import os
import signal

import pytest

from support import holds_for, until


def test_each_hook_runs_in_its_process_and_in_order(site):
    site.app("""
        record("import")
        app.before_fork(lambda: record("before_fork"))
        app.after_spawn(lambda worker: record("after_spawn", [worker.pid, worker.queues]))
        app.after_fork(lambda worker: record("after_fork", [worker.pid, worker.queues]))
        app.before_exit(lambda worker: record("before_exit", worker.group))
        app.on_info(lambda status: record("on_info", status["pid"]))
    """)
    site.config('"default,low": 1')
    pool = site.start()
    [worker] = pool.workers()
    site.push("note")
    site.await_event("note")
    pool.signal(29)
    site.await_event("on_info")
    pool.signal(signal.SIGQUIT)
    pool.wait()

    def seen_in(pid):
        return [(event["kind"], event["value"]) for event in site.events() if event["pid"] == pid]

    described = [worker, ["default", "low"]]
    assert seen_in(pool.pid) == [
        ("import", None),
        ("before_fork", None),
        ("after_spawn", described),
        ("on_info", pool.pid),
    ]
    assert seen_in(worker) == [
        ("after_fork", described),
        ("note", None),
        ("before_exit", "default,low"),
    ]


def test_hooks_that_raise_in_a_running_manager_do_not_end_it(site):
    site.app("""
        app.after_spawn(lambda worker: 1 / 0)
        app.on_info(lambda status: 1 / 0)
    """)
    pool = site.start()
    pool.signal(29)
    until(lambda: site.log().count("ZeroDivisionError") == 2)
    site.push("note")
    site.await_event("note")


def test_a_leaving_worker_flushes_and_skips_the_managers_atexit(site):
    site.app("""
        import atexit
        atexit.register(record, "atexit")
        print("said once at import")
        app.before_exit(lambda worker: print("last words", end=""))
    """)
    site.config("default: 2")
    pool = site.start("--nosync", env={"PYTHONUNBUFFERED": ""})
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    assert site.log().count("last words") == 2
    assert site.log().count("said once at import") == 1
    assert [event["pid"] for event in site.events("atexit")] == [pool.pid]


LOADER = """
    class Counts:
        def __call__(self, environment):
            record("asked", environment)
            return eval((SITE / "counts").read_text())

        def reset(self):
            record("reset")

    app.config_loader(period=0.05)(Counts())
"""


def set_counts(site, expression):
    site.write("counts.new", expression).replace(site.path / "counts")


def test_a_loader_sets_the_counts_with_no_file_and_is_reset_by_hup(site):
    site.app(LOADER)
    (site.path / "pool.yml").unlink()
    set_counts(site, "{'default': 2}")
    pool = site.start("-E", "staging")
    first = pool.workers()
    assert len(first) == 2

    set_counts(site, "{'default': 2, 'high, low': 1}")
    assert pool.await_workers(3) > first
    assert set(site.values("asked")) == {"staging"}
    assert not site.events("reset")
    site.run("reload")
    assert len(site.events("reset")) == 1
    pool.await_workers(3, other_than=first)


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("expression", "cause"),
    [("1 / 0", "ZeroDivisionError"), ("{'default': -1}", "default"), ("os._exit(7)", "status 7")],
)
def test_when_the_loader_fails_the_last_counts_stay(site, expression, cause):
    site.app(LOADER)
    set_counts(site, "{'default': 2}")
    pool = site.start()
    workers = pool.workers()
    set_counts(site, expression)
    site.await_event("asked", count=len(site.events("asked")) + 4)
    [complaint] = [line for line in site.log().splitlines() if "loader is held up" in line]
    assert cause in complaint
    assert pool.workers() == workers
    set_counts(site, "{'default': 3}")
    assert pool.await_workers(3) > workers


def test_a_loader_that_crashes_starts_no_storm_of_forks(site):
    site.app(LOADER)
    set_counts(site, "os.kill(os.getpid(), 26)")
    site.spawn()
    site.await_event("asked", count=5)
    asked = [event["at"] for event in site.events("asked")]
    assert asked[4] - asked[0] > 0.6  # the backoff adds up to 0.7 s


@pytest.mark.full
def test_a_loader_that_hangs_with_the_gil_stalls_nothing_and_is_started_again(site):
    site.app(LOADER)
    set_counts(site, "{'default': 1}")
    pool = site.start()
    set_counts(site, "record('hanging') or __import__('ctypes').PyDLL(None).sleep(3600)")
    site.await_event("hanging")
    set_counts(site, "{'default': 2}")

    worker = site.hold("job")
    os.kill(worker, signal.SIGKILL)
    site.await_event("start", "job", count=2)
    holds_for(0.2, lambda: len(pool.workers()) == 1)
    pool.await_workers(2)
    assert "no answer" in site.log()
