"""The three workloads in examples/, run as they are but for their sizes and durations."""

import json
import os
import re
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from support import Pool, until

EXAMPLES = Path(__file__).parents[2] / "examples"


def install(site, name, changes=()):
    site.config((EXAMPLES / name / "pool.yml").read_text())
    code = (EXAMPLES / name / "jobs.py").read_text()
    for old, new in dict(changes).items():
        assert old in code
        code = code.replace(old, new)
    site.write("jobs.py", code)


def processed(site):
    return int(site.redis.get("resque:stat:processed") or 0)


def test_signups_never_wait_for_reports(site):
    install(site, "signups", {"time.sleep(1)": "pass"})
    pool = site.start()
    for number in range(5):
        site.push("build_report", number, queue="low")
    until(lambda: len(pool.workers("Processing low")) == 4)
    site.run("enqueue", "jobs.sign_up", '"ada"')
    site.await_log("signing up ada")

    site.run("scale", "signup", 0)
    shared = pool.await_workers(4, "Processing low")
    site.push("build_report", 5, queue="high")
    site.push("sign_up", "bob", queue="signup")
    Pool(min(shared)).signal(signal.SIGUSR1)  # one of them comes free
    site.await_log("building report 5")
    assert re.findall(r"signing up \w+|report [45]", site.log())[1:] == [
        "signing up bob",
        "report 5",
    ]


def test_a_fan_out_that_is_killed_halfway_enqueues_no_account_twice(site):
    install(site, "refresh")
    lines = [f"{n}\n" for n in range(4000)]
    os.mkfifo(accounts := site.path / "accounts.txt")
    pool = site.start()
    site.run("scale", "refresh", 0)
    [worker] = pool.await_workers(1)
    site.run("enqueue", "jobs.refresh_all")
    with accounts.open("w") as pipe:
        print(*lines[:2000], sep="", end="", file=pipe, flush=True)
        until(lambda: site.redis.llen("resque:queue:refresh") == 2000)
        accounts.unlink()
        accounts.write_text("".join(lines))
        Pool(worker).signal(signal.SIGKILL)
        site.await_log("enqueued 2000 refreshes")
    assert [job["args"][0] for job in site.waiting("refresh")] == list(range(4000))

    site.run("scale", "refresh", 2)
    until(lambda: processed(site) == 4001)
    assert not site.redis.exists("resque:jobpool:unique", "resque:failed")


@pytest.mark.full
@pytest.mark.timeout(600)
def test_memory_stays_flat_through_200_000_refreshes(site):
    install(site, "refresh")
    site.write("accounts.txt", "".join(f"{n}\n" for n in range(200_000)))
    pool = site.start()
    processes = [psutil.Process(pid) for pid in pool.children("jobpool")]
    before = peak = [process.memory_info().rss >> 20 for process in processes]
    site.run("enqueue", "jobs.refresh_all")

    def finished():
        nonlocal peak
        peak = [
            max(p.memory_info().rss >> 20, most) for p, most in zip(processes, peak, strict=True)
        ]
        return processed(site) == 200_001

    until(finished, timeout=500)
    print("MiB", before, "to", peak, "Redis", site.redis.info()["used_memory_peak_human"])
    assert all(most - first < 16 for first, most in zip(before, peak, strict=True))
    assert not site.redis.exists("resque:jobpool:unique", "resque:failed")


def start_maintenance(site, changes):
    install(site, "maintenance", {'"* * * * *"': '"* * * * * *"', **changes})
    site.run("jobs.py", program=sys.executable)
    for name in ("one", "two"):
        site.run("--daemon", "--appname", name, "--no-pidfile")


def test_maintenance_on_two_pools_takes_one_batch_after_another(site):
    start_maintenance(site, {})
    site.await_log("checked accounts 201 to 300")
    batches = re.findall(r"checked accounts (\d+) to (\d+)", site.log())
    assert batches[:3] == [("1", "100"), ("101", "200"), ("201", "300")]


def test_maintenance_that_overruns_is_stopped_recorded_and_not_shown_as_running(site):
    start_maintenance(site, {"timeout=50": "timeout=0.2", "ACCOUNT = 0.001": "ACCOUNT = 0.1"})
    until(lambda: len(site.failures()) >= 2)
    assert {failure["exception"] for failure in site.failures()} == {"JobTimeout"}
    with closing(sqlite3.connect(site.path / "accounts.db")) as db:
        assert db.execute("SELECT max(checked_at) FROM accounts").fetchone() == (0,)

    site.redis.set("resque:pause-all-workers", "true")  # so that no later tick is running
    until(lambda: site.waiting("maintenance"))
    for name in ("one", "two"):
        [worker] = json.loads(site.run("status", "--json", "-a", name).stdout)["workers"]
        assert not worker["job"]
    assert not site.redis.keys("resque:jobpool:held:*")
    assert not site.redis.keys("resque:worker:*:maintenance")
