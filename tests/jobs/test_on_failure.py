"""`@app.on_failure`."""

import json
import os
import signal

import pytest

from support import until

JOBS = """
    import signal

    @app.job(retries=1, backoff=[0])
    def declined(card, *, amount):
        raise KeyError(card)

    @app.job
    async def async_declined():
        raise jobpool.Fail("no")

    @app.job
    def crash():
        os.kill(os.getpid(), signal.SIGKILL)

    @app.job(timeout=0.1)
    def stuck():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(60)

    @app.on_failure
    def broken(job, failure):
        raise RuntimeError("the pager is down")

    @app.on_failure
    def page(job, failure):
        import psutil
        title = " ".join(psutil.Process().cmdline())
        record("failure", job.name, id=job.id, args=job.args, kwargs=job.kwargs, title=title,
               attempt=job.attempt, exception=failure.exception, traceback=failure.traceback)
        if job.args == ["slow"]:
            hold("hook")
"""


@pytest.mark.parametrize(
    "settings", ["", pytest.param("fork_per_job: true", marks=pytest.mark.full)]
)
def test_each_final_failure_is_told_once_in_a_worker(site, define, settings):
    jobs = define(JOBS)
    site.config(f"default: 2\nsettings: {{{settings}}}")
    jobs.stuck.enqueue()
    handle = jobs.declined.enqueue("visa", amount=3)
    jobs.async_declined.enqueue()
    site.redis.rpush("resque:queue:default", "not JSON")
    jobs.crash.enqueue()
    site.start()
    site.await_event("failure", count=5)
    until(lambda: not site.waiting() and not site.redis.keys("resque:jobpool:held:*"))

    told = site.events("failure")
    assert sorted((event["value"], event["exception"]) for event in told) == [
        ("(unreadable)", "BadPayload"),
        ("jobs.async_declined", "Fail"),
        ("jobs.crash", "WorkerDied"),
        ("jobs.declined", "KeyError"),
        ("jobs.stuck", "JobTimeout"),
    ]
    assert all(event["title"].startswith("jobpool[") for event in told)
    (event,) = site.events("failure", "jobs.declined")
    assert (event["id"], event["args"], event["kwargs"]) == (handle.id, ["visa"], {"amount": 3})
    assert (event["attempt"], event["traceback"].splitlines()[-1]) == (2, "KeyError: 'visa'")
    assert len(site.failures()) == 5
    assert "the pager is down" in site.log()
    assert handle.id in site.log()
    assert handle.id in site.run("failed", "list").stdout
    assert json.loads(site.run("failed", "show", handle.id, "--json").stdout)["job_id"] == handle.id


def test_a_hook_whose_worker_is_killed_runs_again(site, define):
    define(JOBS).declined.enqueue("slow", amount=3)
    site.start()
    os.kill(site.await_event("start", "hook")["pid"], signal.SIGKILL)
    site.open("hook")
    site.await_event("end", "hook")
    assert (len(site.events("failure")), len(site.failures())) == (2, 1)


def test_a_hooks_error_is_logged_after_dictconfig(site, define):
    """The job's worker dies, so no report of a failure has used the logger in the hook's worker."""
    logging = """
    import logging.config
    logging.getLogger("jobpool")
    logging.config.dictConfig({"version": 1})
    """
    define(JOBS + logging).crash.enqueue()
    site.start()
    site.await_log("the pager is down")
