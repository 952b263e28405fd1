"""Timeouts, TERM's deadline and USR1: first an exception in the job, then a kill from outside."""

import os
import signal

import pytest
from native.rig import await_failures, held, job, stat

from support import alive, until

APP = """
    import ctypes, signal, subprocess

    def start(name):
        apart = subprocess.Popen(["sleep", "600"], start_new_session=True)
        orphan = subprocess.check_output("sleep 600 > /dev/null & echo $!", shell=True)
        record("start", name, children=[apart.pid, int(orphan)])

    @app.job
    def careless(name):
        start(name)
        try:
            while True:
                try:
                    time.sleep(600)
                except Exception:
                    record("swallowed")
        finally:
            record("cleaned up", name)

    @app.job
    def stubborn(name):
        start(name)
        while True:
            try:
                time.sleep(600)
            except BaseException:
                pass

    @app.job
    def stuck_in_c(name):
        start(name)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGURG})
        ctypes.PyDLL(None).system(b"sleep 600")

    os.register_at_fork(before=lambda: time.sleep(0.05))  # as on a busy host
    app.job(name="jobs.retried", retries=3)(lambda name: careless(name))

    @app.job(timeout=600)
    def patient():
        time.sleep(1.3)
        record("patient")
"""
FORK_OR_NOT = pytest.mark.parametrize("fork_per_job", ["false", "true"])


def await_no_children(site):
    until(lambda: not any(alive(pid) for e in site.events("start") for pid in e["children"]))


@pytest.mark.matrix
@FORK_OR_NOT
def test_a_timeout_ends_the_job_and_its_subprocesses_and_spares_the_worker(site, fork_per_job):
    site.config(f"default: 2\nsettings: {{timeout: 1s, fork_per_job: {fork_per_job}}}")
    site.app(APP)
    pool = site.start()
    workers = pool.workers()
    site.push("careless", "a"), site.push("patient")
    [failure] = await_failures(site)
    assert failure["exception"] == "JobTimeout"
    assert "1 s" in failure["error"]
    assert failure["backtrace"][0].endswith("in careless")
    assert (site.values("cleaned up"), site.events("swallowed")) == (["a"], [])
    await_no_children(site)
    site.await_event("patient")  # its own timeout wins
    assert pool.await_workers(2, "Waiting") == workers


@pytest.mark.matrix
@pytest.mark.parametrize("hooked", [False, True])
def test_a_job_that_swallows_its_timeout_and_returns_has_failed(site, hooked):
    site.config("default: 1\nsettings: {timeout: 0.2s}")
    site.app(f"""
        import contextlib

        @app.job
        def shrug():
            with contextlib.suppress(BaseException):
                time.sleep(600)

        def report(job):
            try:
                yield
            except BaseException as error:
                record("reported", type(error).__name__)

        if {hooked}:
            app.around_job(report)
    """)
    site.start()
    site.push("shrug")
    assert [failure["exception"] for failure in await_failures(site)] == ["JobTimeout"]
    assert site.values("reported") == ["JobTimeout"] * hooked


@pytest.mark.full
def test_a_job_that_will_not_end_is_killed_and_the_failure_shows_where_it_was(site):
    site.config("""
        plain: 2
        forked: 2
        aborted: 1
        settings: {groups: {plain: {timeout: 1s}, forked: {timeout: 1s, fork_per_job: true}}}
    """)
    site.app(APP)
    pool = site.start()
    for queue in ("plain", "forked"):
        site.push("stubborn", queue, queue=queue), site.push("stuck_in_c", queue, queue=queue)
    site.push("stubborn", "aborted", queue="aborted")
    os.kill(site.await_event("start", "aborted")["pid"], signal.SIGUSR1)
    for failure in await_failures(site, 5):
        expected = "JobAborted" if failure["queue"] == "aborted" else "JobTimeout"
        assert (failure["exception"], "was killed" in failure["error"]) == (expected, True)
        function = failure["payload"]["class"].removeprefix("jobs.")
        assert failure["backtrace"][0].endswith(f"in {function}")
        assert all("/jobs.py:" in place for place in failure["backtrace"])
    assert len(site.events("start")) == 5
    assert not any(alive(event["pid"]) for event in site.events("start"))
    await_no_children(site)
    pool.await_workers(5, "Waiting")


@pytest.mark.full
def test_a_kill_spares_what_an_earlier_job_has_detached(site):
    site.config("default: 1\nsettings: {timeout: 1s}")
    site.app(f"""{APP}
    @app.job(timeout=0)
    def detach():
        record("detached", subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
        time.sleep(0.1)  # start times are known only to a hundredth of a second
    """)
    site.start()
    site.push("detach"), site.push("stubborn", "a")
    await_failures(site)
    await_no_children(site)
    assert alive(site.values("detached")[0])


def test_terms_deadline_puts_jobs_back_at_the_head_with_no_attempt_counted(site):
    site.config("""
        soft: 1
        hard: 1
        forked: 1
        finishing: 1
        settings:
          shutdown_timeout: 0.2s
          groups: {forked: {fork_per_job: true}, finishing: {shutdown_timeout: 1h}}
    """)
    site.app(APP)
    pool = site.start()
    names = {"soft": "retried", "hard": "stubborn", "forked": "careless"}
    queues = {q: [job(name, q).encode(), job("note").encode()] for q, name in names.items()}
    for queue, jobs in queues.items():
        site.redis.rpush(f"resque:queue:{queue}", *jobs)
    site.await_event("start", count=3)
    children = [pid for event in site.events("start") for pid in event["children"]]
    site.hold("gate", queue="finishing")
    pool.signal(signal.SIGTERM)
    site.await_event("cleaned up", count=2)
    site.open("gate")
    assert pool.wait() == 0
    assert {q: site.redis.lrange(f"resque:queue:{q}", 0, -1) for q in queues} == queues
    assert site.values("end") == ["gate"]
    assert (stat(site, "processed"), site.failures(), held(site)) == (1, [], [])
    assert not any(map(alive, children))


@FORK_OR_NOT
def test_usr1_fails_the_running_job_without_a_retry_and_the_worker_goes_on(site, fork_per_job):
    site.config(f"default: 1\nsettings: {{fork_per_job: {fork_per_job}}}")
    site.app(APP)
    pool = site.start()
    workers = pool.workers()
    site.push("retried", "a"), site.push("note")
    site.await_event("start")
    pool.signal(signal.SIGUSR1)
    site.await_event("note")
    assert [failure["exception"] for failure in await_failures(site)] == ["JobAborted"]
    await_no_children(site)
    assert pool.workers() == workers


def test_a_job_process_that_dies_of_its_interruption_is_judged_by_the_interruption(site):
    site.config("""
        timed: 1
        stopped: 1
        settings: {fork_per_job: true, shutdown_timeout: 0s, groups: {timed: {timeout: 1s}}}
    """)
    site.app("""
        @app.job
        def panic(name):
            try:
                hold(name)
            finally:
                os._exit(1)
    """)
    pool = site.start()
    site.push("panic", "timed", queue="timed"), site.push("panic", "stopped", queue="stopped")
    assert [failure["exception"] for failure in await_failures(site)] == ["JobTimeout"]
    site.await_event("start", "stopped")
    pool.signal(signal.SIGTERM)
    pool.wait()
    assert sorted(site.values("start")) == ["stopped", "timed"]
    assert site.waiting("stopped") == [{"class": "jobs.panic", "args": ["stopped"]}]
