"""After a swap, the process that was started in the foreground stands in for the pool."""

import signal
import socket

import psutil
import pytest

from support import alive, holds_for, until
from support.site import JOBPOOL, title

MOSTLY_DRAINED = pytest.mark.parametrize(
    "swapped", [pytest.param("draining", marks=pytest.mark.full), "drained"], indirect=True
)


def await_stand_in(pool):
    until(lambda: "jobpool-standin[shop]" in title(psutil.Process(pool.pid)))


@pytest.fixture(params=["draining", "drained"])
def swapped(request, site, swap):
    """The first process and the current manager, while a job that began in either is running."""
    site.config("default: 2\nsettings: {shutdown_timeout: 0.5}")
    site.app("app.on_info(lambda status: record('info'))")
    first = site.start()
    if request.param == "draining":
        site.hold("job")
        return first, swap()
    current = swap()
    await_stand_in(first)
    site.hold("job")
    return first, current


@pytest.mark.matrix
def test_it_passes_signals_to_the_current_manager(site, swapped):
    first, current = swapped
    first.signal(29)
    assert site.await_event("info")["pid"] == current.pid
    first.signal(signal.SIGUSR2)
    site.await_log(f"[{current.pid}] info: paused")
    first.signal(signal.SIGCONT)
    site.await_log(f"[{current.pid}] info: resumed")
    first.signal(signal.SIGHUP)
    site.await_log(f"[{current.pid}] info: reloaded")
    first.signal(signal.SIGUSR1)
    until(site.failures)

    first.signal(signal.SIGQUIT)
    assert first.wait() == 0
    until(lambda: not site.processes())


@MOSTLY_DRAINED
def test_term_puts_the_job_back_before_it_exits(site, swapped):
    first, _ = swapped
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    assert [job["args"] for job in site.waiting()] == [["job"]]


@MOSTLY_DRAINED
def test_int_ends_it_at_once_and_the_job_finishes(site, swapped):
    first, _ = swapped
    first.signal(signal.SIGINT)
    assert first.wait() == 0
    site.open("job")
    until(lambda: not site.processes())
    assert site.values("end") == ["job"]


@MOSTLY_DRAINED
def test_it_fails_when_the_manager_is_killed(site, swapped):
    first, current = swapped
    current.signal(signal.SIGKILL)
    assert first.wait() == 1
    site.open("job")
    until(lambda: not site.processes())
    assert site.values("end") == ["job"]


@MOSTLY_DRAINED
def test_when_it_is_killed_the_pool_acts_as_on_term(site, swapped):
    first, _ = swapped
    first.signal(signal.SIGKILL)
    until(lambda: not site.processes())
    assert [job["args"] for job in site.waiting()] == [["job"]]
    assert not site.pidfile.exists()


def test_it_drops_the_apps_memory_and_log_files_and_stays_through_further_swaps(site, swap):
    site.app("""
        import atexit
        atexit.register(record, "atexit")
        ballast = b"x" * (100 << 20)
    """)
    first = site.start("--stdout", "log/out.log", "--stderr", "log/errors.log")
    memory = psutil.Process(first.pid).memory_info
    assert memory().rss > 100 << 20
    site.app()
    second = swap()
    await_stand_in(first)
    assert memory().rss < 30 << 20
    assert not [f for f in psutil.Process(first.pid).open_files() if f.path.endswith(".log")]
    assert [event["pid"] for event in site.events("atexit")] == [first.pid]

    swap()
    second.wait()
    holds_for(0.1, lambda: alive(first.pid))
    site.run("stop")
    assert first.wait() == 0


def test_a_paused_pool_starts_no_job_on_systemds_term_and_cont(site, swap):
    first = site.start()
    current = swap()
    await_stand_in(first)
    first.signal(signal.SIGUSR2)
    current.await_workers(1, "Paused")
    site.push("note")
    for number in (signal.SIGSTOP, signal.SIGTERM, signal.SIGCONT):  # so that both are pending
        first.signal(number)
    assert first.wait() == 0
    assert len(site.waiting()) == 1


def test_systemd_hears_of_readiness_once_and_from_every_manager_after(site, swap, short_path):
    site.app("record('environment', os.environ.get('NOTIFY_SOCKET'))")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"{short_path}/notify")
        systemd.settimeout(30)
        heard = []

        def hear(text):
            heard.append(systemd.recv(4096).decode())
            return text in heard[-1]

        first = site.spawn(env={"NOTIFY_SOCKET": f"{short_path}/notify"})
        until(lambda: hear("READY=1"))
        assert len(first.workers()) == 1
        current = swap()
        for _ in range(2):
            until(lambda: hear(f"WATCHDOG=1\nSTATUS=running, manager {current.pid}: default: 1"))
    assert heard.count("READY=1") == 1
    assert site.values("environment") == [None, None]


def test_as_pid_1_it_swaps_reaps_and_waits_for_jobs(site, container, swap):
    site.config("default: 2")
    pid_1 = container(JOBPOOL, "--run-dir", "run")
    assert "use `jobpool swap`" in site.run("--hot-swap", "--run-dir", "run", status=1).stderr
    site.app("""
        @app.job
        def abandon():
            os.system("sleep 0.05 &")
            record("abandoned")
    """)
    site.hold("old")
    for _ in range(2):
        swap("--run-dir", "run")
    site.push("abandon")
    site.await_event("abandoned")
    site.open("old")
    await_stand_in(pid_1)
    until(lambda: len(psutil.Process(pid_1.pid).children()) == 1)  # no zombie beside the manager

    site.hold("new")
    pid_1.signal(signal.SIGINT)
    site.await_log("stopping")
    holds_for(0.2, lambda: alive(pid_1.pid))
    site.open("new")
    assert pid_1.wait() == 0
    assert site.values("end") == ["old", "new"]
