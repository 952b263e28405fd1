"""`releases/` and a `current` link, each release with its own virtual environment."""

import re
import shlex
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support import until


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
        ("releases/1/.venv/bin/jobpool", "current"),
        pytest.param("current/.venv/bin/jobpool", "releases/1", marks=pytest.mark.full),
    ],
    ids=["from an activated environment", "by a wrapper script"],
)
def test_the_link_is_followed_however_the_pool_was_started(site, releases, swap, command, typed):
    releases.link("1")
    site.start(program=site.path / command, cwd="current", env={"PWD": str(site.path / typed)})
    releases.link("2")
    swap(cwd="current")
    assert releases.running() == "2"


@pytest.mark.full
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


def test_hot_swap_deploys_and_rolls_back_to_a_release_that_still_drains(site, releases):
    start = (".venv/bin/jobpool", "--daemon", "--hot-swap")
    releases.link("1")
    releases.activate("1", *start)
    site.hold("long")
    releases.add("2")
    for name in ("2", "1"):
        said = releases.activate(name, *start).stdout
        assert said.endswith(f"/releases/{name}\n")
        assert releases.running() == name
        [pidfile] = site.path.glob("releases/*/tmp/pids/jobpool.pid")
        assert f"pool {site.pid(pidfile)} is ready and has taken over" in said


def test_a_pool_started_in_a_release_that_is_not_current_follows_the_link(site, releases, swap):
    releases.link("1")
    folder = releases.add("2")
    site.start(program=folder / ".venv/bin/jobpool", cwd=folder)
    swap(cwd="current")
    assert releases.running() == "1"


def test_activate_swaps_back_from_a_release_that_starts_and_fails_every_job(site, releases):
    config = "{default: 2, settings: {max_jobs: 5}}"  # so no worker sees 20 attempts
    good = releases.link("1", "@app.job\ndef bill(n): record('billed', n)", config=config)
    releases.add("2", "@app.job\ndef bill(n): raise KeyError('vat')", config=config)
    site.start(program=releases.jobpool, cwd="current")
    site.push("bill", "before")
    site.push("fail", "unrelated")
    site.await_event("billed")
    until(site.failures)

    def bill_once_it_has_taken_over():
        site.await_log("has taken over from")
        until(lambda: "the manager has ended" in site.log())
        for number in range(200):
            site.push("bill", number)

    with ThreadPoolExecutor() as thread:
        thread.submit(bill_once_it_has_taken_over)
        said = releases.activate("2", ".venv/bin/jobpool", "swap", "--watch", "5m", status=1).stderr
    assert re.search(r"jobs.bill: (\d+) of \1 attempts failed; before the swap, 0 of 1", said)
    assert releases.current.resolve() == good and releases.running() == "1"

    until(lambda: len(site.failures()) + len(site.events("billed")) == 202)
    site.run(*shlex.split(said.splitlines()[-1])[1:], cwd="current")
    until(lambda: set(site.values("billed")) == {"before", *range(200)})
    assert [failure["error"] for failure in site.failures()] == ["unrelated"]


@pytest.mark.full
def test_activate_does_not_swap_a_pool_that_has_refused_the_release(site, releases):
    good = releases.link("1")
    releases.add("2", "import nothing_of_the_kind")
    pool = site.start(program=releases.jobpool, cwd="current")
    releases.activate("2", ".venv/bin/jobpool", "swap", "--watch", "5m", status=1)
    assert releases.current.resolve() == good and site.pid() == pool.pid


def test_activate_without_a_command_moves_nothing(releases):
    first = releases.link("1")
    releases.add("2")
    assert "usage" in releases.activate("2", status=2).stderr
    assert releases.current.resolve() == first


def test_a_shared_lock_file_names_the_pool_where_there_is_no_link(site, releases):
    start = ("--daemon", "--hot-swap", "--lock", site.path / "shared/pool.lock")
    said = [site.run(*start, cwd=releases.add(name)).stdout for name in ("1", "2")]
    assert ["has taken over" in each for each in said] == [False, True]


def test_a_shell_left_in_an_old_release_finds_the_pool_but_does_not_start_that_release(
    site, releases, swap
):
    releases.link("1")
    site.start(program=releases.jobpool, cwd="current")
    shell = {"cwd": "releases/1", "env": {"PWD": str(releases.current)}}
    releases.link("2")
    swap(**shell)
    assert f"cd {releases.current}" in site.run("-d", "--hot-swap", status=2, **shell).stderr
    site.run("health", **shell)
    assert releases.running() == "2"
