"""Detaching, output, the pidfile and the lock file."""

import fcntl
import json
import os
import signal
import sys

import pytest

from support import Pool, alive, holds_for, until
from support.site import JOBPOOL

DEFAULT_PIDFILE = "tmp/pids/jobpool.pid"
NOISY = """
    import sys

    @app.job
    def talk():
        print("to stdout")
        print("to stderr", file=sys.stderr)
        record("talked")
"""


def talk(site):
    site.push("talk")
    site.await_event("talked")


def test_a_daemon_is_detached_and_ready_when_the_command_returns(site):
    site.app(NOISY)
    said = site.run("--daemon").stdout
    pool = Pool(site.pid(DEFAULT_PIDFILE))
    assert f"pool {pool.pid} is ready" in said
    assert os.getsid(pool.pid) != os.getsid(0)
    assert len(pool.workers()) == 1
    talk(site)
    for stream in ("stdout", "stderr"):
        assert f"to {stream}" in (site.path / f"log/jobpool.{stream}.log").read_text()


@pytest.mark.parametrize(
    ("file", "text", "status", "cause"),
    [
        ("pool.yml", "default: many", 2, "pool.yml, line 1"),
        ("jobs.py", "\n\nx = 1\nopen('missing.key')", 1, 'jobs.py", line 2'),
        ("jobs.py", "raise SystemExit('set SECRET first')", 1, "set SECRET first"),
        ("jobs.py", "import os; os._exit(7)", 1, "status 7"),
        ("log", "a file, where a folder is wanted", 1, "log"),
    ],
    ids=["config", "import", "exit", "sudden exit", "log"],
)
def test_a_daemon_that_fails_says_why_and_leaves_nothing(site, file, text, status, cause):
    site.write(file, text)
    assert cause in site.run("--daemon", status=status).stderr
    assert not list(site.path.glob("tmp/pids/*"))
    assert not site.processes()


def test_a_daemon_with_a_wrong_password_fails_without_showing_it(new_site, new_server):
    site = new_site(new_server(password="right").start())
    url = site.server.url.replace("//", "//:hunter2@")
    said = site.run("--daemon", "--redis", url, status=1).stderr
    assert "password" in said
    assert "hunter2" not in said + site.log()
    until(lambda: not site.processes())


def test_of_pidfile_and_no_pidfile_the_later_wins(site):
    site.run("-d", "-a", "one", "--no-pidfile", "--pidfile", "one.pid")
    site.run("-d", "-a", "two", "--pidfile", "two.pid", "--no-pidfile")
    assert [path.name for path in site.path.rglob("*.pid")] == ["one.pid"]


def test_output_is_appended_to_the_named_files_and_no_pidfile_is_written(site):
    site.app(NOISY)
    out, errors = site.write("out/put.txt", "earlier\n"), site.path / "new/errors.txt"
    site.run("-d", "-o", out, "-e", errors, "--no-pidfile", "--log-format", "json")
    talk(site)
    earlier, ready, *rest = out.read_text().splitlines()
    assert (earlier, rest, errors.read_text()) == ("earlier", ["to stdout"], "to stderr\n")
    assert set(json.loads(ready)) == {"time", "level", "pid", "message"}
    assert not (site.path / "tmp").exists()
    assert not (site.path / "log").exists()
    site.run("stop")


def test_nosync_holds_a_jobs_output_back_until_its_worker_ends(site):
    site.app(NOISY)
    site.env.pop("PYTHONUNBUFFERED", None)
    site.start("--nosync")
    talk(site)
    assert "to stdout" not in site.log()
    site.run("stop")
    assert site.log().count("to stdout") == 1


def test_the_pidfile_appears_only_when_the_pool_is_ready(site):
    site.app("app.after_fork(lambda worker: hold('hook'))")
    caller = site.spawn("--daemon")
    site.await_event("start", "hook")
    holds_for(0.2, lambda: not (site.path / DEFAULT_PIDFILE).exists() and alive(caller.pid))
    site.open("hook")
    assert caller.wait() == 0
    assert alive(site.pid(DEFAULT_PIDFILE))


@pytest.mark.matrix
@pytest.mark.parametrize(
    "content", ["", "-1", "{bystander}", pytest.param("\xff junk", marks=pytest.mark.full)]
)
def test_a_stale_pidfile_is_replaced_and_nobody_is_signalled(site, content):
    bystander = site.spawn("100", program="sleep")
    site.pidfile.write_text(content.format(bystander=bystander.pid), encoding="latin-1")
    site.run("stop", "--pidfile", site.pidfile, status=3)
    site.run("--daemon", "--hot-swap", "--pidfile", site.pidfile)
    assert len(Pool(site.pid()).workers()) == 1
    assert bystander.process.poll() is None


def test_another_pools_pidfile_is_refused_also_through_a_link(site):
    site.pidfile.symlink_to("shared.pid")
    pool = site.start()
    said = site.run("-k", "--appname", "other", "--pidfile", site.pidfile, status=1).stderr
    assert f"another running pool (pid {pool.pid})" in said
    assert site.pid() == site.pid("shared.pid") == pool.pid


def test_a_pidfile_that_is_no_regular_file_is_refused_and_left_as_it_is(site):
    os.mkfifo(site.pidfile)
    assert "not a regular file" in site.run("--pidfile", site.pidfile, status=2).stderr
    assert site.pidfile.is_fifo()


@pytest.mark.parametrize(
    "appnames",
    ["aa", pytest.param("abc", marks=pytest.mark.full)],
    ids=["one run directory", "one pidfile"],
)
def test_of_pools_that_start_in_the_same_instant_one_runs(site, appnames):
    pools = [site.spawn("--appname", name, "--pidfile", site.pidfile) for name in appnames]
    until(lambda: site.pid() and sum(pool.process.poll() is None for pool in pools) == 1)
    assert {pool.process.poll() for pool in pools if pool.pid != site.pid()} == {1}
    assert site.log().count(f"(pid {site.pid()}") == len(pools) - 1


def test_a_new_manager_starts_at_once_after_a_killed_one(site):
    site.config("default: 2")
    killed = site.start()
    site.hold("orphan")
    killed.signal(signal.SIGKILL)
    killed.wait()
    site.start()
    site.open("orphan")
    site.run("stop")
    until(lambda: not site.processes())
    assert site.values("start") == site.values("end") == ["orphan"]


def test_the_lock_is_shared_and_held_until_the_last_worker_has_gone(site):
    pool = site.start("--lock", "locks/pool")
    site.hold("last")
    pool.signal(signal.SIGINT)
    pool.wait()
    with (site.path / "locks/pool").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        with pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        site.open("last")
        fcntl.flock(lock, fcntl.LOCK_EX)
    assert site.values("end") == ["last"]


def test_a_start_waits_for_whoever_holds_the_lock_exclusively(site):
    with (site.path / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        pool = site.spawn("--lock", "lock", "--pidfile", site.pidfile)
        until(lambda: list(site.path.glob("state/jobpool/*/pool.json")))
        holds_for(0.3, lambda: not site.pid())
    until(lambda: site.pid() == pool.pid)


SWALLOWING = "try:\n    hold('import')\nexcept BaseException:\n    pass"


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("number", "code"),
    [
        (signal.SIGTERM, "hold('import')"),
        pytest.param(signal.SIGQUIT, "hold('import')", marks=pytest.mark.full),
        (signal.SIGINT, SWALLOWING),
    ],
    ids=["TERM", "QUIT", "INT, swallowed"],
)
def test_a_stop_during_the_import_claims_no_job(site, number, code):
    site.app(code)
    site.push("note")
    pool = site.spawn("--pidfile", site.pidfile)
    site.await_event("start", "import")
    pool.signal(number)
    assert pool.wait() == 0
    assert len(site.waiting()) == 1
    assert not site.pidfile.exists()
    assert not list(site.path.glob("state/jobpool/*"))


@pytest.mark.matrix
@pytest.mark.parametrize("how", ["ctrl-c", "stop"])
def test_a_daemon_that_is_still_importing_can_be_stopped(site, how):
    site.app("hold('import')")
    caller = site.spawn("--daemon")
    site.await_event("start", "import")
    if how == "stop":
        site.run("stop")
    else:
        caller.signal(signal.SIGINT)
    assert caller.wait() == 1
    assert not site.processes()


@pytest.mark.full
def test_a_pause_and_a_hup_during_the_import_are_not_lost(site):
    site.app("hold('import')")
    site.push("note")
    pool = site.spawn()
    site.await_event("start", "import")
    site.config("default: 2")
    pool.signal(signal.SIGHUP)
    pool.signal(signal.SIGUSR2)
    site.open("import")
    pool.await_workers(2, "Paused")
    assert len(site.waiting()) == 1


def test_run_returns_with_all_that_it_took_given_back(site):
    site.write("other.yml", "other: 1")
    site.push("note", "from a script")
    said = site.python("""
        import fcntl, pathlib, setproctitle, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        setproctitle.setproctitle("script")
        for options in ({"config": "other.yml"}, {}):
            jobpool.run(jobs.app, burst=True, lock=pathlib.Path("lock"), **options)
        fcntl.flock(open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            print(setproctitle.getproctitle(), "interrupted")
    """)
    assert said.endswith("script interrupted")
    assert site.values("note") == ["from a script"]


def test_run_fails_as_the_command_does(site):
    site.config("default: many")
    script = """
        import jobpool
        try:
            jobpool.run("jobs", term="kindly")
        except SystemExit:
            jobpool.run("jobs")
    """
    said = site.run(site.write("pool.py", script), program=sys.executable, status=2).stderr
    assert "term must be one of" in said
    assert "pool.yml, line 1" in said


@pytest.mark.full
def test_run_can_start_a_daemon_that_a_swap_starts_again(site, swap):
    script = "import jobpool, jobs\njobpool.run(jobs.app, daemon=True)\njobs.record('returned')"
    site.run(site.write("pool.py", script), program=sys.executable)
    site.app("import nothing_of_the_kind")
    assert "nothing_of_the_kind" in site.run("swap", status=1).stderr
    site.app("@app.job\ndef added(): record('added')")
    assert swap().pid == site.pid(DEFAULT_PIDFILE)
    site.push("added")
    site.await_event("added")
    site.run("stop")
    assert len(site.events("returned")) == 1


def test_a_daemon_starts_with_its_standard_streams_closed(site):
    site.run("-c", '"$0" --daemon <&- >&- 2>&-', JOBPOOL, program="sh")
    assert "is ready" in site.log()
    site.push("note")
    site.await_event("note")
