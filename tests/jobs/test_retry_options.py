"""`retry_on`, `backoff`, `Fail`, `Snooze`, `current_job()` and headers."""

import json
import pickle
from datetime import timedelta

import pytest

import jobpool
from jobpool.queue.retry_policy import RetryPolicy, snooze_in
from support import until

JOBS = """
    @app.on_enqueue
    def trace(job):
        job.headers["trace"] = f"{job.name} {job.queue} {job.args}"

    @app.job(retries=2, retry_on=ConnectionError, backoff=[0], keep_result=60)
    ASYNC def act(what):
        job = jobpool.current_job()
        about = [job.name, job.queue, job.id, {**job.headers}]
        record(what, [job.attempt, job.last_attempt], job=about)
        job.headers["changed"] = object()
        if what == "snooze":
            if len((SITE / "events.jsonl").read_text().split('"snooze", "value"')) < 6:
                raise jobpool.Snooze(0.01)
            return "awake"
        raise {"drop": ConnectionResetError, "bug": KeyError, "decline": jobpool.Fail}[what]("no")

    @app.before_exit
    def between_jobs(worker):
        record("outside", jobpool.current_job(None))
"""


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("keyword", "settings"),
    [
        ("", "{}"),
        ("", "{fork_per_job: true}"),
        ("async ", "{}"),
        ("async ", "{concurrency: 5}"),
        ("async ", "{fork_per_job: true}"),
    ],
)
def test_a_job_steers_its_retries_and_keeps_its_headers(site, define, keyword, settings):
    act = define(JOBS.replace("ASYNC ", keyword)).act
    site.config(f"default: 1\nsettings: {settings}")
    for what in ("bug", "decline"):
        act.enqueue(what)
    act.options(id="d", delay=0.01, headers={"user": [7]}).enqueue("drop")
    snoozer = act.enqueue("snooze")
    site.start()
    assert snoozer.result(30) == "awake"
    until(lambda: len(site.failures()) == 3)
    assert site.values("snooze") == [[1, False]] * 5
    assert site.values("bug") == site.values("decline") == [[1, False]]
    assert site.values("drop") == [[1, False], [2, False], [3, True]]
    assert {f["exception"] for f in site.failures()} == {"KeyError", "Fail", "ConnectionResetError"}

    site.run("failed", "retry", "--exception", "ConnectionResetError")
    site.await_event("drop", count=6)
    headers = {"user": [7], "trace": "jobs.act default ['drop']"}
    assert [e["job"] for e in site.events("drop")] == [["jobs.act", "default", "d", headers]] * 6
    site.run("stop")
    assert site.values("outside") == [None]


@pytest.mark.full
def test_retry_on_and_backoff_hold_for_a_job_that_had_to_be_killed(site, define):
    jobs = define("""
        import signal

        def stuck():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(60)

        options = {"timeout": 0.1, "retries": 1, "keep_result": 60, "backoff": lambda n: n * 3600}
        retried = app.job(name="retried", retry_on=jobpool.JobTimeout, **options)(stuck)
        failed = app.job(name="failed", retry_on=OSError, **options)(stuck)
    """)
    site.config("default: 2")
    retried, failed = jobs.retried.enqueue(), jobs.failed.enqueue()
    site.start()
    with pytest.raises(jobpool.JobFailed, match="JobTimeout"):
        failed.result(30)
    until(lambda: retried.status().state == "scheduled")
    status = retried.status()
    assert timedelta(hours=1) < status.due_at - status.started_at < timedelta(hours=1, minutes=1)
    assert [error.exception for error in status.errors] == ["JobTimeout"]
    assert len(failed.status().attempts) == len(site.failures()) == 1
    assert site.log().count("killing worker") == 2


@pytest.mark.parametrize("kind", [jobpool.Retry, jobpool.Snooze])
def test_a_delay_can_be_asked_for_from_a_process_pool(kind):
    assert pickle.loads(pickle.dumps(kind(30))).delay == 30


def test_cron_gets_headers_and_fires_though_a_hook_fails(site):
    site.app("""
        @app.on_enqueue
        def trace(job):
            job.headers["from"] = {"jobs.good": "cron"}[job.name]

        for name in ("good", "bad"):
            @app.cron("* * * * * *", name=f"jobs.{name}")
            def tick(name=name):
                record(name, jobpool.current_job().headers)
    """)
    site.start()
    assert site.await_event("good")["value"] == {"from": "cron"}
    assert site.await_event("bad")["value"] == {}
    site.await_log("an on_enqueue hook failed")


def test_a_hook_sees_every_way_to_enqueue_and_may_refuse(site, app):
    job = app.job(name="one")(lambda x: None)
    job.enqueue(0)
    app.on_enqueue(lambda new: new.headers.update(x=new.args[0] or {1}))
    job.enqueue_many([(1,), (2,)])
    app.enqueue("Ruby", 3)
    with pytest.raises(jobpool.BadPayload, match="a header of one"):
        job.enqueue(0)
    first, *others = site.waiting()
    assert "headers" not in json.dumps(first)
    assert [each["jobpool"]["headers"] for each in others] == [{"x": 1}, {"x": 2}, {"x": 3}]


def test_backoff_is_a_list_whose_last_repeats_or_a_function():
    def delays(backoff):
        return [RetryPolicy.of(4, None, backoff).delay_after(n, OSError()) for n in range(1, 6)]

    assert delays([10, timedelta(minutes=1)]) == [10, 60, 60, 60, None]
    assert delays(lambda attempt: attempt**2) == [1, 4, 9, 16, None]
    assert 0.5 <= delays(lambda attempt: "soon")[0] <= 1


def test_what_is_retried():
    policy = RetryPolicy.of(1, (OSError,), [5])
    timeout = jobpool.JobTimeout()
    assert policy.delay_after(1, timeout) is None
    assert RetryPolicy.of(1, jobpool.JobTimeout, [5]).delay_after(1, KeyError(), timeout) == 5
    assert policy.delay_after(1, jobpool.Retry()) == 5
    assert policy.delay_after(1, jobpool.Retry(0)) == 0
    assert policy.delay_after(1, ExceptionGroup("", [OSError()])) == 5
    assert policy.delay_after(1, ExceptionGroup("", [OSError(), jobpool.Fail()])) is None
    assert snooze_in(ExceptionGroup("", [jobpool.Snooze(1), jobpool.Snooze(2)])).delay == 2
    assert snooze_in(ExceptionGroup("", [jobpool.Snooze(1), OSError()])) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": 3}, r"@app.job has no option retry \(did you mean retr.*name, queue, retries"),
        ({"retry_on": OSError}, "need retries="),
        ({"retries": 1, "retry_on": "OSError"}, "exception classes"),
        ({"retries": 1, "backoff": 10}, "a list of delays"),
        ({"retries": 1, "backoff": []}, "a list of delays"),
        ({"retries": 1, "backoff": [-1]}, "each delay of backoff"),
    ],
)
def test_a_wrong_option_is_refused_at_import(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jobpool.App().job(**options)(print)


def test_outside_a_job_there_is_none():
    with pytest.raises(RuntimeError, match="no job is running"):
        jobpool.current_job()
