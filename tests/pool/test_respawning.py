"""Workers that die, hang or cannot be forked."""

import os
import shutil
import signal
import sys
from itertools import pairwise

import pytest

from support import Pool, alive, until


def test_workers_that_die_at_boot_back_off_while_other_groups_work(site):
    site.app("""
        @app.after_fork
        def connect(worker):
            if worker.group == "reports" and not is_open("warehouse"):
                record("boot")
                raise RuntimeError("no warehouse")
    """)
    site.config("default: 1\nreports: 1")
    site.start()
    site.push("note", "default")
    site.push("note", "reports", queue="reports")
    site.await_event("boot", count=5)
    assert site.values("note") == ["default"]
    gaps = [b["at"] - a["at"] for a, b in pairwise(site.events("boot"))]
    assert all(gap >= least for gap, least in zip(gaps, (0, 0.1, 0.2, 0.4), strict=False))
    assert "RuntimeError: no warehouse" in site.log()

    site.open("warehouse")
    site.await_event("note", "reports")


def test_a_foreground_pool_with_no_working_group_keeps_trying(site):
    site.app("app.after_fork(lambda worker: is_open('db') or record('boot') or os._exit(3))")
    pool = site.spawn("--pidfile", site.pidfile)
    site.await_event("boot", count=4)
    assert site.pid() is None
    assert "exited with status 3" in site.log()
    site.open("db")
    until(lambda: site.pid() == pool.pid)


def test_a_job_that_kills_its_worker_is_no_boot_failure(site):
    site.app("die = app.job(name='jobs.die')(lambda: os._exit(1))")
    site.start()
    for _ in range(4):
        site.push("die")
    until(lambda: len(site.failures()) == 4)
    assert "did not start" not in site.log()


def test_a_worker_that_hangs_before_it_is_ready_is_replaced(site):
    site.app("""
        @app.after_fork
        def hang_once(worker):
            if is_open("hang"):
                (SITE / "gate-hang").unlink()
                record("hung")
                time.sleep(3600)
    """)
    site.config("default: 1\nsettings: {boot_timeout: 3s}")
    pool = site.start()
    site.open("hang")
    os.kill(min(pool.workers()), signal.SIGKILL)
    hung = site.await_event("hung")["pid"]
    site.push("note")
    assert site.await_event("note")["pid"] != hung
    assert not alive(hung)
    assert "boot_timeout" in site.log()


def test_a_failed_fork_is_logged_and_tried_again(site):
    # The kernel's limit on processes does not bind root, so the app stands in for it.
    site.app("""
        real_fork = os.fork

        def fork():
            if is_open("exhausted"):
                raise BlockingIOError(11, "Resource temporarily unavailable")
            return real_fork()

        os.fork = fork
    """)
    pool = site.start()
    site.open("exhausted")
    for pid in (*pool.workers(), pool.housekeeper()):
        os.kill(pid, signal.SIGKILL)
    until(lambda: site.log().count("cannot fork") >= 4)
    (site.path / "gate-exhausted").unlink()
    site.push("note")
    site.await_event("note")
    assert pool.housekeeper()


def test_a_killed_housekeeper_is_replaced_and_settles_what_died_meanwhile(site):
    pool = site.start()
    worker, housekeeper = site.hold("job"), pool.housekeeper()
    pool.signal(signal.SIGSTOP)
    os.kill(housekeeper, signal.SIGKILL)
    os.kill(worker, signal.SIGKILL)
    pool.signal(signal.SIGCONT)
    assert site.await_event("start", "job", count=2)["pid"] != worker
    assert pool.housekeeper() != housekeeper


@pytest.mark.skipif(sys.platform != "linux", reason="needs a PID namespace")
def test_as_pid_1_strangers_are_reaped_and_workers_are_no_orphans(site):
    site.app("""
        import subprocess

        @app.job
        def abandon():
            shell = subprocess.run("sleep 0.05 >&- & echo $!", shell=True, stdout=subprocess.PIPE)
            while os.path.exists(f"/proc/{int(shell.stdout)}"):  # a zombie would stay listed
                time.sleep(0.01)
            record("reaped", os.getppid())
    """)
    jobpool = shutil.which("jobpool", path=os.path.dirname(sys.executable))
    namespace = ["--map-current-user", "--pid", "--fork", "--mount-proc"]
    outside = site.spawn(*namespace, jobpool, "--pidfile", site.pidfile, program="unshare")
    until(lambda: site.pid() == 1)
    site.push("abandon")
    site.push("note")
    assert site.await_event("reaped", 1)["pid"] == site.await_event("note")["pid"]

    [manager] = outside.children("jobpool-manager")
    site.hold("job")
    Pool(manager).signal(signal.SIGINT)
    site.await_log("stopping")
    site.open("job")
    assert outside.wait() == 0
    assert site.values("end") == ["job"]
