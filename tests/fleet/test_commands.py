"""The fleet's commands, with real pools."""

import json
import re
import sys
import time
from pathlib import Path

import pytest

from jobpool import fleet as interface
from support import until

PAGE = (Path(__file__).parents[2] / "docs/fleet.md").read_text()
TICKING = """
    @app.cron("0 3 1 1 *", tz="Europe/Berlin", args=[7], keep_result=600)
    def yearly(number):
        record("yearly", number)

    @app.job(limit=jobpool.Limit("partner", rate="1/d", per="tenant"))
    def deliver(tenant):
        record("deliver", tenant)
"""


def listed(site, *command):
    return json.loads(site.run(*command, "--json").stdout)


def scripts_run(site):
    return site.redis.info("commandstats")["cmdstat_evalsha"]["calls"]


def test_a_queue_stays_paused_through_a_restart_and_its_workers_rest(site, fleet, note):
    site.config("mail,default: 2")
    assert "no queue is named mail so far" in site.run("pause", "--queue", "mail").stdout
    note.options(queue="mail").enqueue("held")
    note.enqueue("free")
    site.start()
    site.await_event("note", "free")

    before, began = scripts_run(site), time.monotonic()
    status = site.run("status").stdout
    assert "jobs are paused by `jobpool pause --queue mail`" in status and ", healthy" in status
    assert scripts_run(site) - before < 20 + 30 * (time.monotonic() - began)
    [row] = fleet.jobs("waiting").items
    assert "`jobpool resume --queue mail`" in row.why

    fleet.pause()
    note.enqueue("later")
    assert "`jobpool pause --everywhere`" in site.run("resume", "--queue", "mail").stdout
    assert site.values("note") == ["free"]
    fleet.resume()
    site.await_event("note", count=3)


def test_the_listings_show_a_pool_at_work(site, fleet, note, app):
    site.app(TICKING)
    site.config("default: 1")
    pool = site.start()
    for _ in range(2):
        site.push("deliver", "acme")
    site.await_event("deliver")
    until(fleet.schedules)
    assert "enqueued jobs.yearly" in site.run("schedules", "run", fleet.schedules()[0].name).stdout
    site.await_event("yearly", 7)
    held = app.enqueue("jobs.hold", "gate")
    site.await_event("start")
    waiting = note.enqueue("next")
    until(lambda: [q.why.reason for q in fleet.queues()] == ["busy"])

    [published] = listed(site, "pools")
    assert (published["pid"], len(published["workers"])) == (pool.pid, 1)
    [queue] = fleet.queues()
    assert (queue.waiting, queue.served_by) == (2, (f"{published['host']}:{pool.pid}",))
    jobs = {job["state"]: job for job in listed(site, "jobs", "list", "--job", "*.[nh]o*")}
    assert (jobs["running"]["id"], jobs["waiting"]["id"]) == (held.id, waiting.id)
    assert jobs["waiting"]["why"] == "its one worker is busy"
    [schedule] = fleet.schedules()
    assert (schedule.zone, schedule.last, schedule.next.hour) == ("Europe/Berlin", None, 2)
    assert "the rate of limit partner for tenant=acme" in site.run("limits").stdout

    assert "cancelled 1 job" in site.run("jobs", "cancel", "--state", "running", "--yes").stdout
    site.await_event("note", "next")
    assert not site.events("end") and not site.failures()


@pytest.mark.full
def test_a_pause_leaves_no_job_prefetched(site, fleet):
    site.app("@app.job\ndef tiny():\n    app.client().call('INCRBY', 'started', 1)")
    site.config("default: 2")
    site.start()
    site.redis.set("started", 0)
    site.redis.rpush("resque:queue:default", *['{"class": "jobs.tiny"}'] * 50_000)
    for queue in ("default", None, "default"):
        goal = int(site.redis.get("started")) + 500
        until(lambda goal=goal: int(site.redis.get("started")) > goal)
        fleet.pause(queue)
        until(lambda: not site.redis.keys("resque:jobpool:held:*"))
        started = int(site.redis.get("started"))
        assert "ok" in site.run("health").stdout
        assert int(site.redis.get("started")) == started == 50_000 - fleet.counts().waiting
        fleet.resume(queue)


@pytest.mark.full
def test_a_pause_is_no_stall_and_holds_async_and_limited_jobs(site, fleet, app):
    site.app(f"""{TICKING}
    @app.job
    async def slow():
        import asyncio
        record("slow")
        while not is_open("slow"):
            await asyncio.sleep(0.01)
    """)
    site.config("'*': 1\nsettings: {concurrency: 4}")
    site.start()
    app.enqueue("jobs.slow")
    site.await_event("slow")
    fleet.pause("default")
    app.enqueue("jobs.slow")
    site.push("deliver", "acme")
    before = scripts_run(site)
    time.sleep(8)  # longer than it takes to be a stall
    assert scripts_run(site) - before < 200
    assert site.run("health").stdout == "ok\n"
    assert (len(site.events("slow")), site.events("deliver")) == (1, [])
    fleet.resume("default")
    site.await_event("slow", count=2)
    site.open("slow")
    site.await_event("deliver")


@pytest.mark.full
def test_cancelling_by_filter_asks_first_and_by_id_says_what_it_missed(site, note, kept):
    handles = [note.enqueue(f"user{n}\x1b[2J") for n in range(3)]
    recorded = kept.options(delay=600).enqueue()
    site.run("jobs", "cancel", status=2)
    site.run("jobs", "cancel", "--grep", "", "--yes", status=2)
    asked = site.run("jobs", "cancel", "--job", "jobs.*", input="n\n", status=1).stdout
    assert "Cancel 4 jobs (1 scheduled, 3 waiting)" in asked
    shown = site.run("jobs", "show", handles[0].id).stdout
    assert "user0" in shown and "\x1b" not in shown

    site.run("jobs", "cancel", "--grep", "user1", input="y\n")
    missed = site.run("jobs", "cancel", recorded.id, handles[1].id, handles[2].id, status=1)
    assert missed.stdout.count("cancelled") == 2 and handles[1].id in missed.stderr
    assert [job["id"] for job in listed(site, "jobs", "list")] == [handles[0].id]
    assert listed(site, "jobs", "show", recorded.id)["state"] == "cancelled"
    assert "no job has the id" in site.run("jobs", "show", handles[1].id, status=1).stderr


@pytest.mark.full
def test_the_summary_says_when_it_is_of_the_newest_only(site):
    failure = {"payload": {"class": "a"}, "exception": "E", "failed_at": "2020/01/02 03:04:05 UTC"}
    site.redis.rpush("resque:failed", *[json.dumps(failure)] * 10_001)
    assert "of the newest 10,000 of 10,001" in site.run("failed", "summary").stdout
    assert [group["count"] for group in listed(site, "failed", "summary", "--all")] == [10_001]
    assert listed(site, "failed", "summary", "--since", "2020-01-02T04:04:06+01:00") == []
    assert "neither like 2h" in site.run("failed", "list", "--since", "2020-01-02", status=2).stderr


@pytest.mark.full
@pytest.mark.parametrize(
    "command", ["pools", "queues", "jobs list", "schedules", "limits", "batches"]
)
def test_a_listing_of_nothing_is_an_empty_list_and_starts_no_embedded_store(site, command):
    site.config("default: 1\nsettings: {redis: embedded}")
    assert listed(site, *command.split()) == []
    assert site.run(*command.split()).stdout.startswith("no ")
    assert not list(site.path.rglob("*.aof*"))


@pytest.mark.full
def test_status_stays_one_screen_with_thousands_of_empty_queues(site):
    site.redis.sadd("resque:queues", *(f"q{n}" for n in range(5000)))
    site.push("note", queue="q4321")
    site.start()
    lines = site.run("status").stdout.splitlines()
    assert len(lines) <= 24 and lines[-1] == "and 4,992 empty queues; see `jobpool queues`"
    assert {"q4321", "default"} <= {line.split()[0] for line in lines if line}


@pytest.mark.full
def test_the_manuals_commands_run(site):
    path = f"{Path(sys.executable).parent}:{site.env['PATH']}"
    site.push("send", "ada@example.org", queue="mail")
    [commands] = re.findall(r"(?s)```sh\n(.*?)```", PAGE)
    assert "cancelled 1 job" in site.run("-ec", commands, program="sh", env={"PATH": path}).stdout


def test_the_manuals_program_runs(site, monkeypatch, capsys):
    monkeypatch.setenv("JOBPOOL_REDIS", site.server.url)
    site.push("send", "ada@example.org")
    failure = {"payload": {"class": "a"}, "exception": "ConnectionError", "queue": "default"}
    site.redis.rpush("resque:failed", json.dumps(failure))
    exec(re.findall(r"(?s)```python\n(.*?)```", PAGE)[0], {})
    printed = "default 1 no running pool serves the queue\n1 cancelled\n1 of a retried\n"
    assert capsys.readouterr().out == printed


def test_the_manual_has_every_method_and_field():
    for name in filter(lambda name: name[0] != "_", vars(interface.Fleet)):
        assert f"`{name}(" in PAGE
    for name, cell in re.findall(r"(?m)^\| `([A-Z]\w+)` \| (.*) \|$", PAGE):
        fields = re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", cell))
        assert tuple(fields) == getattr(interface, name).__struct_fields__


def test_a_queue_named_beside_a_glob_is_listed_and_a_glob_cannot_be_paused(site, fleet):
    site.config("'mail,ma*,post': 1")
    site.start()
    queues = until(fleet.queues)
    assert [(queue.name, queue.workers) for queue in queues] == [("mail", 1), ("post", 1)]
    said = site.run("pause", "--queue", "*[lt]", status=2).stderr
    assert "write --queue mail --queue post" in said
    assert not fleet.pauses().queues
