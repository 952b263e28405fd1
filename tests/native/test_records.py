"""What Resque's dashboards and other clients find in Redis."""

import json
import re
import signal
from datetime import UTC, datetime, timedelta

from native.rig import await_calm, await_failures, held, job, stat, worker_ids

from jobpool.queue import scripts
from support import until


def is_recent(text, form):
    moment = datetime.strptime(text, form).replace(tzinfo=UTC)
    return moment.strftime(form) == text and abs(datetime.now(UTC) - moment) < timedelta(minutes=2)


def test_a_worker_and_its_job_are_shown_as_resque_shows_them(site):
    site.config('"default,mail_*,!mail_bulk": 1')
    pool = site.start(env={"TZ": "Asia/Tokyo"})
    raw = job("hold", "gate", extra=[[], 2**70])
    site.redis.rpush("resque:queue:default", raw)
    pid = site.await_event("start")["pid"]

    [name] = worker_ids(site)
    assert re.fullmatch(rf"[^:]+:{pid}:default,mail_\*", name)
    started = site.redis.get(f"resque:worker:{name}:started").decode()
    assert is_recent(started, "%Y-%m-%d %H:%M:%S +0000")
    beat = site.redis.hget("resque:workers:heartbeat", name).decode()
    assert is_recent(beat, "%Y-%m-%dT%H:%M:%S+00:00")
    working = json.loads(site.redis.get(f"resque:worker:{name}"))
    assert list(working) == ["queue", "run_at", "payload", "worker"]  # the last for node-resque
    assert (working["queue"], working["payload"]) == ("default", json.loads(raw))
    assert is_recent(working["run_at"], "%Y-%m-%dT%H:%M:%SZ")
    assert (site.waiting(), held(site)) == ([], [raw.encode()])
    assert {site.redis.ttl(key) for key in site.redis.scan_iter()} == {-1}

    site.open("gate")
    site.push("fail", "no")
    await_failures(site)
    assert not held(site)
    assert not site.redis.exists(f"resque:worker:{name}")
    assert stat(site, "processed") == stat(site, f"processed:{name}") == 2
    assert stat(site, "failed") == stat(site, f"failed:{name}") == 1

    pool.signal(signal.SIGQUIT)
    pool.wait()
    assert not site.redis.keys("resque:worker*") + site.redis.keys(f"resque:stat:*:{name[:8]}*")
    assert stat(site, "processed") == 2


def test_a_failure_has_resques_fields_and_the_jobs_exact_bytes(site):
    raw = b'{"class": "jobs.fail", "args": ["na\\u00efve <b>"], "n": [[], 1.10, 1e2]}'
    site.redis.rpush("resque:queue:default", raw)
    site.start()
    [failure] = await_failures(site)
    fields = ["failed_at", "payload", "exception", "error", "backtrace", "worker", "queue"]
    assert list(failure) == fields
    assert raw in site.redis.lindex("resque:failed", 0)
    assert is_recent(failure["failed_at"], "%Y/%m/%d %H:%M:%S UTC")
    assert (failure["exception"], failure["error"]) == ("ValueError", "naïve <b>")
    assert re.fullmatch(r".*/jobs\.py:\d+:in fail", failure["backtrace"][0])
    assert ({failure["worker"]}, failure["queue"]) == (worker_ids(site), "default")


def test_a_script_has_only_the_functions_that_it_reaches(server, tmp_path):
    (tmp_path / "some.lua").write_text(
        "local function inner(n) return whole(n) end\n"
        "local function only_for_unused() end\n"
        "local function unused()\n  if now then\n    only_for_unused()\n  end\nend\n"
        "local function outer()\n  return inner(7)\nend\n"
        "-- unused\n"
        "return outer()\n"
    )
    source = scripts.script(tmp_path / "some").source
    assert re.findall(rb"function (\w+)", source) == [b"whole", b"inner", b"outer"]
    assert server.client.eval(source, 0, "resque:") == b"7"


def test_dates_are_right_on_every_day_around_leap_years_and_centuries(server, tmp_path):
    (tmp_path / "dates.lua").write_text(
        "local dates = {} for i = 2, #ARGV do dates[i - 1] = utc(ISO, ARGV[i]) end return dates"
    )
    source = scripts.script("resque", tmp_path / "dates").source
    moments = [
        datetime(year, 1, 1, tzinfo=UTC) + timedelta(days=day, seconds=second)
        for year in (1970, 2000, 2027, 2028, 2038, 2100, 2400)
        for day in range(367)
        for second in (0, 45_296, 86_399)
    ]
    dates = server.client.eval(source, 0, "resque:", *(int(m.timestamp()) for m in moments))
    assert dates == [f"{moment:%Y-%m-%dT%H:%M:%S}".encode() for moment in moments]


def test_no_way_of_ending_a_job_upsets_its_worker(site):
    site.app("""
        import sys

        class Unprintable(Exception):
            def __str__(self):
                raise RuntimeError

        class Record(dict):
            __getattr__ = dict.__getitem__

        async def forgotten(): ...
        def endless(): endless()
        def throw(error): raise error

        ENDINGS = {
            "SystemExit": lambda: sys.exit(3),
            "KeyboardInterrupt": lambda: throw(KeyboardInterrupt()),
            "Unprintable": lambda: throw(Unprintable()),
            "OSError": lambda: throw(OSError("\\udc80" + "x" * 10**6)),
            "RecursionError": endless,
            "TypeError": forgotten,
            "odd value": Record,
            "fork": os.fork,
        }

        @app.job
        def end(how):
            return ENDINGS[how]()
    """)
    workers = site.start().workers()
    errors = ["SystemExit", "KeyboardInterrupt", "Unprintable", "OSError", "RecursionError"]
    for how in [*errors, "TypeError", "odd value", "fork"]:
        site.push("end", how)
    site.push("note")
    assert {site.await_event("note")["pid"]} == workers
    await_calm(site)
    assert [failure["exception"] for failure in site.failures()] == [*errors, "TypeError"]
    assert max(map(len, site.redis.lrange("resque:failed", 0, -1))) < 100_000
    assert (stat(site, "processed"), len(site.events("note"))) == (9, 1)


def test_a_failure_that_cannot_be_stored_is_kept_and_the_log_says_why(site):
    site.redis.set("resque:failed", "not a list")
    site.start()
    site.push("fail", "no")
    site.await_log("WRONGTYPE")
    assert len(held(site)) == 1
    site.redis.delete("resque:failed")
    until(lambda: not held(site))
    assert [failure["error"] for failure in site.failures()] == ["no"]
    assert site.log().count("WRONGTYPE") == 1


def test_an_unknown_job_is_put_off_for_a_minute_in_all_and_then_fails(site):
    site.start()
    site.push("from_a_newer_release", 1)
    delays = []
    while until(lambda: site.redis.exists("resque:jobpool:delayed", "resque:failed")):
        if site.failures():
            break
        if waiting := site.redis.zpopmin("resque:jobpool:delayed"):
            [(entry, due)] = waiting
            delays.append(due / 1e6 - site.redis.time()[0])
            site.redis.rpush("resque:queue:default", entry.partition(b"\0")[2])
    [failure] = site.failures()
    assert (failure["exception"], failure["payload"]["args"]) == ("UnknownJob", [1])
    assert "jobs.from_a_newer_release" in failure["error"]
    assert failure["payload"]["jobpool"]["put_off"] == 5
    assert 45 < sum(delays) < 70
