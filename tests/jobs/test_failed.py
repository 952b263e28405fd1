"""The failed list: `jobpool failed`, and `keep_failed`."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jobpool.queue.failed import FailedList, Removal
from jobpool.queue.failure import Fields
from support import until

FAILED = "resque:failed"
RUBY_JOB = b'{"class":"Archive", "args":[12345678901234567890123,1.10,[]]}'
RUBY = (
    b'{"failed_at":"2026/01/02 03:04:05 CET","payload":' + RUBY_JOB + b',"exception":"IOError",'
    b'"error":"caf\xe9","backtrace":["a.rb:1"],"worker":"h:1:ruby","queue":"ruby"}'
)
NODE = (
    b'{"worker":"h:2","queue":"node","payload":{"class":"add","queue":"node","args":[1]},'
    b'"exception":"Error","error":null,"backtrace":null,'
    b'"failed_at":"Fri Jan 02 2026 03:04:05 GMT+0100 (Central European Standard Time)"}'
)


def record(number, age=0, **more):
    failed_at = time.strftime("%Y/%m/%d %H:%M:%S UTC", time.gmtime(time.time() - age))
    job = {"class": "odd" if number % 2 else "even", "args": [number]}
    fields = {"failed_at": failed_at, "payload": job, "exception": "E", "queue": "default"}
    return json.dumps(fields | more)


def numbers(jobs):
    return [job.get("payload", job)["args"][0] for job in jobs]


def listed(site, *options):
    return json.loads(site.run("failed", "list", "--json", *options).stdout)["failures"]


@pytest.fixture
def failures(app):
    return FailedList(app.client())


def test_list_shows_no_arguments_and_show_everything_as_text(site):
    site.app("@app.job\ndef pay(card):\n    raise ValueError('no\\x1b[2J\\nluck')")
    site.push("pay", "4242-\u202e")
    site.run("--burst")
    text, [row] = site.run("failed", "list").stdout, listed(site)
    assert (
        f"{row['id']}  {row['failed_at']}  default  jobs.pay  ValueError: no\\x1b[2J\\nluck" in text
    )
    assert "4242-" not in text + str(row)

    shown = site.run("failed", "show", row["id"]).stdout
    assert "4242-" in shown and "in pay" in shown
    assert shown.replace("\n", "").isprintable()
    assert "no failure has the id nope" in site.run("failed", "show", "nope", status=1).stderr


def test_a_password_in_an_error_is_hidden(site):
    error = "no answer from redis://me:hunter2@db/0"
    site.redis.rpush(FAILED, record(1, error=error, backtrace=[f"caused by E: {error}"]))
    for command in (["list"], ["show", "--json"]):
        text = site.run("failed", *command).stdout
        assert "@db/0" in text and "hunter2" not in text


@pytest.mark.full
def test_records_of_other_tools_are_listed_and_retried_with_their_exact_bytes(site):
    done = record(1, retried_at="2026/01/02 03:04:05 UTC")
    site.redis.rpush(FAILED, RUBY, "", NODE, "not json", '{"payload": 7, "queue": null}', done)
    jobs = [row["job"] for row in listed(site)]
    assert jobs == ["odd", "", "(unreadable record)", "add", "Archive"]
    assert "a.rb:1" in site.run("failed", "show", *(row["id"] for row in listed(site))).stdout

    retried = site.run("failed", "retry", "--all", status=1)
    assert "retried 2 failed jobs\nleft 1 failed job: already retried" in retried.stdout
    assert "left 2 failed jobs" in retried.stderr
    assert site.redis.lrange("resque:queue:ruby", 0, -1) == [RUBY_JOB]
    assert numbers(site.waiting("node")) == [1] and not site.waiting()
    site.run("failed", "clear", "--yes")
    assert not site.redis.exists(FAILED)


def test_an_unreadable_payload_gets_its_bytes_back(site):
    site.redis.rpush("resque:queue:default", b"\xff{", b"")
    site.run("--burst")
    site.run("failed", "retry", "--exception", "BadPayload")
    assert site.redis.lrange("resque:queue:default", 0, -1) == [b"\xff{", b""]


@pytest.mark.full
def test_a_retried_job_starts_afresh_with_its_id_and_its_handle(site, define):
    job = define("""
        @app.job(retries=1, keep_result=600)
        def mendable():
            record("try")
            if not is_open("mended"):
                raise jobpool.Retry(delay=0)
            return "mended"
    """).mendable.options(id="a")
    handle = job.enqueue()
    site.run("--burst")
    site.run("failed", "retry", listed(site)[0]["id"])
    assert not job.enqueue()
    site.run("--burst")
    assert len(site.events("try")) == 4

    assert job.enqueue()
    assert "same id" in site.run("failed", "retry", "--all", status=1).stderr
    assert (len(site.waiting()), len(site.failures())) == (1, 1)
    site.open("mended")
    site.run("--burst")
    site.run("failed", "retry", "--all")
    with pytest.raises(TimeoutError):
        handle.result(0)
    site.run("--burst")
    assert handle.result(0) == "mended"


def test_retry_must_be_told_which_and_clear_asks_first(site):
    site.redis.rpush(FAILED, *map(record, range(4)))
    site.run("failed", "retry", status=2)
    for answer in ("", "n\n"):
        assert "Delete 4 failed jobs" in site.run("failed", "clear", input=answer, status=1).stdout
    site.run("failed", "clear", "--job", "odd", input="y\n")
    assert numbers(site.failures()) == [0, 2]


def test_a_failure_that_comes_while_clear_asks_is_kept(site, failures):
    site.redis.rpush(FAILED, same := record(1), same)
    asked_about = list(failures.newest_first())
    site.redis.rpush(FAILED, same)
    assert failures.clear(asked_about) == 2
    assert len(failures) == 1


def test_retry_works_on_a_full_redis_and_loses_nothing_to_a_broken_queue(site, failures):
    site.redis.rpush(FAILED, record(0, queue="broken"), record(1))
    site.redis.set("resque:queue:broken", "text")
    site.redis.config_set("maxmemory", 1)
    fates = failures.retry(list(failures.newest_first()))
    assert fates == {Removal.BROKEN_QUEUE: 1, Removal.REMOVED: 1}
    assert (numbers(site.failures()), numbers(site.waiting())) == ([0], [1])


def test_rival_retries_amid_appends_and_removals_move_each_job_once(site, failures):
    site.redis.rpush(FAILED, *(records := [record(n) for n in range(6000)]))

    def retry_odd():
        return failures.retry([r for r in failures.newest_first() if r.read().name == "odd"])

    with ThreadPoolExecutor() as threads:
        rivals = [threads.submit(retry_odd) for _ in range(2)]
        removed, added = set(), []
        while not all(rival.done() for rival in rivals):
            if site.redis.lrem(FAILED, 1, records[victim := random.randrange(6000)]):
                removed.add(victim)
            added.append(6000 + 2 * len(added))
            site.redis.rpush(FAILED, record(added[-1]))
    assert sorted(numbers(site.waiting())) == [n for n in range(1, 6000, 2) if n not in removed]
    assert numbers(site.failures()) == [n for n in range(0, 6000, 2) if n not in removed] + added
    assert sum(rival.result()[Removal.REMOVED] for rival in rivals) == len(site.waiting())


def test_a_long_list_is_read_by_the_page_and_retried_in_order(site):
    site.redis.rpush(FAILED, *map(record, range(20_000)))
    assert len(listed(site)) == 50
    assert site.redis.info("commandstats")["cmdstat_lindex"]["calls"] <= 500
    site.run("failed", "retry", "--job", "odd")
    assert numbers(site.waiting()) == list(range(1, 20_000, 2))
    assert "cmdstat_lpos" not in site.redis.info("commandstats")  # no record had to be searched


@pytest.mark.parametrize(
    ("failed_at", "hours_after"),
    [
        ("1970/01/02 00:00:00 UTC", 0),
        ("1970/01/02 03:00:00 +03", 0),
        ("1970/01/02 05:45:00 +0545", 0),
        ("Fri Jan 02 1970 01:00:00 GMT+0100 (Central European Standard Time)", 0),
        ("1970/01/02 00:00:00 CST", 12),
    ],
)
def test_a_failure_is_never_taken_for_older_than_it_is(failed_at, hours_after):
    latest = Fields(json.dumps({"failed_at": failed_at}).encode()).failed_by
    assert latest == 86400 + 1 + 3600 * hours_after


def test_keep_failed_drops_only_what_is_older(site):
    undated = record(-1, failed_at="some day")
    site.redis.rpush(FAILED, undated, "", *(record(n, age=7200) for n in range(1200)), record(1200))
    site.start()
    site.push("note")
    site.await_event("note")
    assert site.redis.llen(FAILED) == 1203

    site.config("default: 1\nsettings: {keep_failed: 1h}")
    site.run("reload")
    until(lambda: site.redis.llen(FAILED) == 2)
    assert numbers(site.failures()) == [-1, 1200]


def test_a_failure_dated_by_a_clock_that_ran_ahead_keeps_no_other_from_expiring(site, failures):
    site.redis.rpush(FAILED, record(0, age=-86400), record(1, age=7200), record(2))
    failures.expire(3600)
    assert numbers(site.failures()) == [0, 2]
