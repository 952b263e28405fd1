"""The run directory, and how commands find a pool by it."""

import contextlib
import json
import os
import stat
import sys
from http.client import HTTPConnection

import pytest

from support import free_port


def found(site, *arguments, **options):
    return json.loads(site.run("status", "--json", *arguments, **options).stdout)["pid"]


def test_it_is_private_and_nothing_is_written_to_the_apps_folder(site):
    site.app(name="app/jobs.py")
    folder = site.write("app/pool.yml", "default: 1").parent
    folder.chmod(0o555)
    site.start(cwd="app", env={"PYTHONDONTWRITEBYTECODE": "1"}, umask=0)
    [run_dir] = site.path.glob("state/jobpool/*")
    assert stat.S_IMODE(run_dir.stat().st_mode) == 0o700
    assert sorted(os.listdir(folder)) == ["jobs.py", "pool.yml"]
    folder.chmod(0o755)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_somebody_elses_is_refused(site):
    (site.path / "theirs").mkdir()
    os.chown(site.path / "theirs", 12345, 12345)
    assert "belongs to another user" in site.run("--run-dir", "theirs", status=1).stderr
    assert not os.listdir(site.path / "theirs")


def test_with_no_writable_home_it_lies_in_the_fallback(site, short_path):
    # Moved, for in the real one every other test's commands would see this pool.
    script = f"""
        import pathlib
        from jobpool.config import paths
        paths.fallback_home = lambda uid: pathlib.Path("{short_path}")
        from jobpool.cli import main
        main()
    """
    command = site.write("command.py", script)
    site.env["XDG_STATE_HOME"] = str(command / "is no folder")
    site.run(command, "--daemon", program=sys.executable)
    assert list(short_path.glob("*/pool.json"))
    site.run(command, "stop", program=sys.executable)


@pytest.mark.full
def test_a_deep_one_with_other_files_in_it_works_and_keeps_those(site, swap):
    run_dir = site.write(f"{'deep/' * 40}notes.txt", "").parent
    site.start("--run-dir", run_dir)
    assert swap().pid == found(site, "--run-dir", run_dir)
    site.run("stop")
    assert os.listdir(run_dir) == ["notes.txt"]


@pytest.mark.parametrize("command", ["reload", "swap", "stop"])
def test_with_no_pool_the_status_is_3(site, command):
    assert "no pool is running" in site.run(command, status=3).stderr


def test_a_command_finds_the_one_pool_that_fits_or_lists_the_candidates(site):
    site.config("default: 1\nstaging: {default: 1}\nproduction: {default: 1}")
    staging = site.start("-E", "staging")
    (site.path / "elsewhere").mkdir()
    assert found(site, cwd="elsewhere") == staging.pid
    said = site.run("stop", env={"JOBPOOL_ENV": "production"}, status=3).stderr
    assert "shop, staging" in said

    site.run("--daemon", "-E", "production", "--appname", "till")
    production = site.pid("tmp/pids/jobpool.pid")
    said = site.run("stop", status=2).stderr
    assert "shop, staging" in said
    assert "till, production" in said
    assert found(site, "-E", "production") == found(site, "-a", "till") == production
    assert found(site, "-p", site.pidfile) == staging.pid


def test_the_pidfile_leads_to_a_pool_that_has_another_home(site):
    site.run("--daemon")
    site.env["XDG_STATE_HOME"] = str(site.path / "another home")
    assert found(site) == site.pid("tmp/pids/jobpool.pid")
    assert "has taken over" in site.run("--daemon", "--kill-others").stdout


def test_in_one_apps_folder_anothers_pool_is_never_taken(site):
    pool = site.start()
    site.write("blog/pool.yml", "default: 1")
    site.run("stop", cwd="blog", env={"PWD": str(site.path)}, status=3)
    assert found(site, "-c", site.path / "pool.yml", cwd="blog") == pool.pid


def test_a_pool_can_be_stopped_while_the_file_that_names_its_run_directory_is_broken(site):
    site.config("default: 1\nsettings: {run_dir: run}")
    pool = site.start()
    site.config("default: [")
    site.run("stop")
    assert pool.wait() == 0


@pytest.mark.matrix
@pytest.mark.parametrize("files", ["*", "control.sock", "slots-*"])
def test_a_pool_that_loses_it_finishes_its_jobs_and_fails_with_the_cause(site, files):
    port = free_port()
    pool = site.start("--run-dir", "run", env={"JOBPOOL_HTTP": str(port)})
    site.hold("gate")
    site.push("note")
    for path in (site.path / "run").glob(files):
        path.unlink()
    if files == "*":
        (site.path / "run").rmdir()
    site.await_log("was deleted from the run directory")
    with contextlib.closing(HTTPConnection("127.0.0.1", port)) as probe:
        probe.request("GET", "/health?live")
        assert probe.getresponse().status == 503
    assert "already running" in site.run("--run-dir", "run", status=1).stderr
    assert "Traceback" not in site.run("status", "--run-dir", "run", status=None).stderr

    site.open("gate")
    assert pool.wait() == 1
    assert (site.values("end"), len(site.waiting())) == (["gate"], 1)
    site.start("--run-dir", "run")
    site.await_event("note")
