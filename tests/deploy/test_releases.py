"""`releases/` and a `current` link, each release with its own virtual environment."""

import shutil
import signal

import psutil
import pytest

from support import Pool, until


def test_a_swap_runs_the_new_release_and_old_jobs_finish_in_their_own(site, releases, swap):
    releases.link("1")
    site.spawn("-m", "jobpool", program=releases.current / ".venv/bin/python", cwd="current")
    site.push("report", "old", "gate")
    site.await_event("start", "gate")
    releases.link("2")
    swap(cwd="current")
    assert releases.running() == "2"
    site.open("gate")
    assert site.await_event("report", "old")["releases"] == ["1", "1", "1"]


@pytest.mark.parametrize(
    ("command", "typed"),
    [
        ("current/.venv/bin/jobpool", "/"),
        ("releases/1/.venv/bin/jobpool", "current"),
        ("current/.venv/bin/jobpool", "releases/1"),
    ],
    ids=["by an init system", "from an activated environment", "by a wrapper script"],
)
def test_the_link_is_followed_however_the_pool_was_started(site, releases, swap, command, typed):
    releases.link("1")
    site.start(program=site.path / command, cwd="current", env={"PWD": str(site.path / typed)})
    releases.link("2")
    swap(cwd="current")
    assert releases.running() == "2"


def test_the_link_is_followed_from_a_folder_inside_the_release(site, releases):
    for name in ("2", "1"):
        release = releases.link(name)
        (release / "backend").mkdir()
        for file in [*release.glob("*.py"), release / "pool.yml"]:
            file.rename(release / "backend" / file.name)
    site.start(program=releases.jobpool, cwd="current/backend", env={"PWD": "/"})
    releases.activate("2", releases.jobpool, "swap")
    assert releases.running() == "2"


def test_the_first_release_can_be_deleted_while_it_still_drains(site, releases, swap):
    folder = releases.link("1")
    first = site.start(program=releases.jobpool, cwd="current")
    site.hold("long")
    releases.link("2")
    swap(cwd="current")
    shutil.rmtree(folder)
    site.open("long")
    until(lambda: "jobpool-standin" in " ".join(psutil.Process(first.pid).cmdline()))

    releases.link("3")
    swap(cwd="current")
    assert releases.running() == "3"
    first.signal(signal.SIGTERM)
    assert first.wait() == 0
    assert not site.failures()


def test_hot_swap_from_the_new_release_finds_the_pool_of_the_old(site, releases):
    pids = []
    for name in ("1", "2"):
        releases.link(name)
        site.run("--daemon", "--hot-swap", program=releases.jobpool, cwd="current")
        pids.append(site.pid("current/tmp/pids/jobpool.pid"))
    Pool(pids[0]).wait()
    assert releases.running() == "2"
    assert [site.pid(f"releases/{name}/tmp/pids/jobpool.pid") for name in "12"] == [None, pids[1]]


def test_a_shared_lock_file_names_the_pool_where_there_is_no_link(site, releases):
    start = ("--daemon", "--hot-swap", "--lock", site.path / "shared/pool.lock")
    said = [site.run(*start, cwd=releases.add(name)).stdout for name in ("1", "2")]
    assert ["has taken over" in each for each in said] == [False, True]


def test_a_shell_left_in_an_old_release_still_finds_the_pool(site, releases, swap):
    releases.link("1")
    site.start(program=releases.jobpool, cwd="current")
    for name in ("2", "3"):
        releases.link(name)
        swap(cwd="releases/1", env={"PWD": str(releases.current)})
    assert releases.running() == "3"
