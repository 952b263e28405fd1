"""Frozen processes, a full disk, and jobs that meddle with their worker."""

import os
import resource
import signal
import sys

import pytest

from support import alive, holds_for, until
from support.site import JOBPOOL


@pytest.mark.full
def test_frozen_processes_are_replaced_unless_they_have_a_job(site):
    site.config("default: 1\nreports: 1")
    pool = site.start()
    busy = site.hold("long", queue="reports")
    [idle], housekeeper = pool.workers() - {busy}, pool.housekeeper()
    for pid in (busy, idle, housekeeper):
        os.kill(pid, signal.SIGSTOP)
    site.push("note")
    site.await_event("note")
    until(lambda: not alive(idle) and not alive(housekeeper))
    os.kill(busy, signal.SIGCONT)
    site.open("long")
    assert site.await_event("end")["pid"] == busy
    assert site.values("start") == ["long"]


def test_a_job_that_reads_the_run_directory_keeps_its_slot(site):
    site.app("""
        @app.job
        def back_up():
            for path in (SITE / "run").glob("s*"):
                path.open().close()
            time.sleep(0.6)  # two rounds of the housekeeper
            hold("backup")
    """)
    site.start("--run-dir", "run")
    site.push("back_up")
    site.await_event("start")
    site.push("note")
    site.run("reload", "--run-dir", "run")
    holds_for(0.3, lambda: not site.events("note"))
    site.open("backup")
    site.await_event("note")


def test_term_reaches_a_job_that_has_closed_every_descriptor(site):
    site.app("""
        from jobpool.pool.processes import WAKE

        @app.job
        def tidy():
            os.closerange(3, 1024)
            os.kill(os.getpid(), WAKE)  # as the housekeeper will at any moment
            hold("never")
    """)
    pool = site.start("--term-immediate")
    site.push("tidy")
    site.await_event("start")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert [job["class"] for job in site.waiting()] == ["jobs.tidy"]


def test_a_job_that_resets_hup_and_moves_away_outlives_a_reload(site):
    site.app("""
        import signal

        @app.job
        def meddle():
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            os.chdir("state")
            hold("job")
    """)
    site.start()
    site.push("meddle")
    worker = site.await_event("start")["pid"]
    site.run("reload")
    site.open("job")
    assert site.await_event("end")["pid"] == worker


def test_a_job_that_reads_the_terminal_fails_instead_of_freezing_its_worker(site):
    site.app("ask = app.job(name='jobs.ask')(lambda: input())")
    leader, follower = os.openpty()
    log_in = "import os, sys; os.setsid(); open(os.ttyname(0)); os.execv(sys.argv[1], sys.argv[1:])"
    with open(leader), open(follower):
        site.spawn("-c", log_in, JOBPOOL, program=sys.executable, stdin=follower)
        site.push("ask")
        assert until(site.failures)[0]["payload"]["class"] == "jobs.ask"


def test_descriptors_above_1024_are_no_trouble(site):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[1] < 2048:
        pytest.skip("needs more descriptors")
    site.app("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        files = [open(os.devnull) for _ in range(1100)]
    """)
    site.config("default: 1\nsettings: {fork_per_job: true}")
    pool = site.start()
    site.run("reload")
    site.push("note")
    site.await_event("note")
    pool.signal(signal.SIGQUIT)
    assert pool.wait() == 0
    assert "error" not in site.log()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a mount namespace")
def test_a_full_run_directory_refuses_new_workers_and_spares_the_old(site):
    site.app("""
        @app.job
        def fill():
            with open(SITE / "disk/filler", "wb", buffering=0) as filler:
                record("filled", filler.write(bytes(1 << 20)))
    """)
    script = 'mkdir disk && mount -t tmpfs -o size=256k none disk && exec "$0" "$@"'
    command = ("sh", "-c", script, JOBPOOL, "--run-dir", "disk/run", "--pidfile", site.pidfile)
    pool = site.spawn("--map-current-user", "--keep-caps", "--mount", *command, program="unshare")
    until(site.pid)
    site.push("fill")
    worker = site.await_event("filled")["pid"]
    pool.signal(signal.SIGHUP)
    until(lambda: "the reload was refused" in site.log() or not alive(pool.pid))
    assert alive(pool.pid)
    site.push("note")
    assert site.await_event("note")["pid"] == worker


def test_a_job_that_resets_term_does_not_cost_the_next_its_grace(site):
    site.app("""
        import signal

        @app.job
        def meddle():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            time.sleep(0.01)
    """)
    site.start()
    site.push("meddle")
    worker = site.hold("job")
    os.kill(worker, signal.SIGTERM)
    site.open("job")
    assert site.await_event("end")["pid"] == worker
