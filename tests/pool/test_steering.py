"""The signals that steer a running pool, and the titles that show what it does."""

import os
import re
import signal
import time

import psutil
import pytest

from support import Pool, alive, holds_for, until
from support.site import title


def test_titles(site):
    site.config('"high,low": 2')
    pool = site.start("--appname", "store")
    workers = pool.await_workers(2, "Waiting for high,low")
    assert title(psutil.Process(pool.pid)) == f"jobpool-manager[store]: managing {sorted(workers)}"
    assert title(psutil.Process(pool.housekeeper())) == "jobpool-housekeeper[store]"

    before = int(time.time())
    busy = title(psutil.Process(site.hold("job", queue="low")))
    since = re.fullmatch(r"jobpool\[store\]: Processing low since (\d+) \[jobs.hold\]", busy)
    assert before - 1 <= int(since[1]) <= time.time()


def test_a_title_spells_out_control_characters(site):
    pool = site.start("--appname", "a\x1b[2Jb")
    assert title(psutil.Process(pool.housekeeper())) == r"jobpool-housekeeper[a\x1b[2Jb]"


def test_usr2_pauses_even_new_workers_and_cont_resumes(site):
    site.config("default: 2")
    pool = site.start()
    site.hold("job")
    pool.signal(signal.SIGUSR2)
    paused = until(lambda: pool.workers("Paused"))
    site.push("note")
    site.open("job")
    os.kill(min(paused), signal.SIGKILL)
    pool.await_workers(2, "Paused", other_than=paused)
    assert site.values("end") == ["job"]
    assert len(site.waiting()) == 1

    pool.signal(signal.SIGCONT)
    site.await_event("note")
    pool.await_workers(2, "Waiting")


def test_a_paused_worker_leaves_the_jobs_to_the_others(site):
    site.config("default: 2")
    pool = site.start()
    for paused in (workers := pool.await_workers(2, "Waiting")):
        os.kill(paused, signal.SIGUSR2)
        until(lambda paused=paused: pool.workers("Paused") == {paused})
        site.push("note", paused)
        assert {site.await_event("note", paused)["pid"]} == workers - {paused}
        os.kill(paused, signal.SIGCONT)
        pool.await_workers(2, "Waiting")


@pytest.mark.parametrize("target", ["manager", "worker"])
def test_usr1_fails_the_running_job_and_the_worker_goes_on(site, target):
    pool = site.start()
    worker = site.hold("job")
    os.kill(pool.pid if target == "manager" else worker, signal.SIGUSR1)
    site.push("note")
    assert site.await_event("note")["pid"] == worker
    [failure] = site.failures()
    assert (failure["exception"], failure["payload"]["args"]) == ("JobAborted", ["job"])


def test_winch_empties_a_daemon_until_hup(site):
    site.config("default: 2")
    site.run("--daemon", "--pidfile", site.pidfile)
    pool = Pool(site.pid())
    site.hold("job")
    pool.signal(signal.SIGWINCH)
    pool.await_workers(1)
    site.open("job")
    pool.await_workers(0)
    assert site.values("end") == ["job"]
    site.push("note")
    holds_for(0.2, lambda: alive(pool.pid) and not pool.workers())

    pool.signal(signal.SIGHUP)
    site.await_event("note")
    pool.await_workers(2, "Waiting")


def test_winch_is_not_undone_by_an_earlier_reload(site):
    site.app("app.after_fork(lambda worker: worker.group == 'slow' and hold('boot'))")
    site.run("--daemon", "--pidfile", site.pidfile)
    pool = Pool(site.pid())
    site.config("slow: 1")
    pool.signal(signal.SIGHUP)
    site.await_event("start", "boot")
    pool.signal(signal.SIGWINCH)
    site.await_log("HUP brings them back")
    site.open("boot")
    pool.await_workers(0)


def test_a_resized_terminal_does_not_stop_a_foreground_pool(site):
    pool = site.start("--single-process-group", start_new_session=True)
    workers = pool.await_workers(1, "Waiting")
    os.killpg(pool.pid, signal.SIGWINCH)
    pool.signal(29)
    site.await_log("running")
    site.push("note")
    assert {site.await_event("note")["pid"]} == workers


@pytest.mark.parametrize("single", [False, True])
def test_workers_lead_their_own_process_group_unless_told_otherwise(site, single):
    pool = site.start(*["--single-process-group"] * single, start_new_session=True)
    [worker] = pool.workers()
    assert os.getpgid(worker) == (pool.pid if single else worker)


def test_spawn_delay_spaces_the_forks(site):
    site.app("app.after_spawn(lambda worker: record('spawn'))")
    site.config("default: 3")
    site.start("--spawn-delay", 150)
    first, second, third = (event["at"] for event in site.events("spawn"))
    assert min(second - first, third - second) >= 0.1


def test_nice_applies_to_its_group_alone(site):
    site.config("default: 1\nlow: 1\nsettings: {groups: {low: {nice: 3}}}")
    pool = site.start()
    pool.await_workers(2, "Waiting")
    [low], [usual] = pool.workers("Waiting for low"), pool.workers("Waiting for default")
    assert psutil.Process(low).nice() == psutil.Process(usual).nice() + 3
