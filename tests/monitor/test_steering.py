import contextlib
import signal
import stat

import pytest

from jobpool.pool import control
from jobpool.pool.manager.events import MOST_CLIENTS
from jobpool.pool.run_dir import RunDir
from support import Pool, holds_for, until


@pytest.mark.full
def test_a_scale_holds_until_the_count_changes_in_the_file(site, status):
    site.config('"high,low": 1')
    pool = site.start()
    assert site.run("scale", "high, low", "3").stdout == "scaled high,low to 3\n"
    pool.await_workers(3)
    site.run("reload")
    site.run("swap")
    assert [(g["wanted"], g["scaled"]) for g in status()["groups"]] == [(3, True)]
    site.config('"high,low": 2')
    site.run("reload")
    Pool(site.pid()).await_workers(2)

    assert "it has high,low" in site.run("scale", "high", "2", status=2).stderr
    assert "not a count" in site.run("scale", "high,low", "many", status=2).stderr


def test_a_pause_outlasts_a_swap_and_scales_nothing_up(site, status):
    site.config("default: 1..3")
    site.start()
    site.run("pause")
    site.run("swap")
    site.push("note")
    until(lambda: status()["queues"][0]["oldest"] > 0.6)
    seen = status()
    assert (seen["paused"], seen["groups"][0]["wanted"], site.events()) == (True, 1, [])
    site.run("resume")
    site.await_event("note")


@pytest.mark.full
def test_a_range_grows_with_a_backlog_and_shrinks_around_a_running_job(site):
    site.config("default: 0..3")
    pool = site.start()
    assert pool.workers() == set()
    for gate in "abcd":
        site.push("hold", gate)
    site.await_event("start", count=3)
    holds_for(0.4, lambda: len(pool.workers()) == 3)

    site.open("b", "c", "d")
    assert pool.await_workers(1) == {site.await_event("start", "a")["pid"]}
    site.open("a")
    pool.await_workers(0)
    assert sorted(site.values("start")) == sorted(site.values("end")) == list("abcd")
    assert "scaling default from 1 to 0: workers are idle" in site.log()


def test_an_engine_that_shows_no_queues_grows_while_all_its_workers_are_busy(site):
    site.config("default: 0..2\nsettings: {engine: 'jobs:loop'}")
    site.app("""
        def loop(worker):
            worker.ready()
            with worker.busy("task"):
                hold("gate")
    """)
    site.start()
    site.await_event("start", count=2)


def test_the_control_socket_is_private_and_no_client_stalls_the_manager(site):
    run_dir = RunDir(site.path / "run")
    pool = site.start("--run-dir", run_dir.path, umask=0)
    assert stat.S_IMODE(run_dir.control.parent.stat().st_mode) == 0o700
    until(run_dir.control.exists)

    with contextlib.ExitStack() as clients:
        for request in (b"", b'{"command":', b"nonsense\n", b'{"command": "describe"}\n'):
            for _ in range(MOST_CLIENTS // 2 + 1):
                client = clients.enter_context(control.connect(run_dir.control, None))
                client.sendall(request)
        site.run("health", "--live")
        (worker,) = pool.workers()
        Pool(worker).signal(signal.SIGKILL)
        pool.await_workers(1, other_than={worker})
