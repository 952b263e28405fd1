"""A job fails, and is counted as failed, for what it did and for nothing else."""

import contextlib
import json
import os
import signal
from datetime import timedelta

import psutil
import pytest
from native.rig import await_calm, await_failures, held, job, kill_host, push_all, stat, worker_ids

from jobpool.queue import outcomes
from jobpool.queue.claims import Claim
from jobpool.queue.format import RESQUE
from jobpool.queue.payload import Meta
from support import holds_for, until

FORK_OR_NOT = pytest.mark.parametrize("fork_per_job", ["false", "true"])


@pytest.mark.parametrize(
    "restart", ["in the same run directory", pytest.param("elsewhere", marks=pytest.mark.full)]
)
def test_of_the_jobs_that_die_with_a_whole_pool_only_the_hog_fails(site, restart):
    """The test plays the kernel: it kills the pool whenever the hog runs."""
    innocents = ["a", "b", "c"]
    site.config("default: 4\nsettings: {recover_after: 1s}")
    site.app("""
        @app.job
        def hog():
            record("hog")
            time.sleep(600)
    """)
    push_all(site, [*(job("hold", gate) for gate in innocents), job("hog")])

    def start(number):
        home = {"XDG_STATE_HOME": str(site.path / f"host-{number}")}
        site.start(env=home if restart == "elsewhere" else {})

    for deaths in (1, 2):
        start(deaths)
        site.await_event("start", count=3 * deaths), site.await_event("hog", count=deaths)
        kill_host(site)
    start(3)
    until(lambda: len(site.events()) > 8)
    holds_for(0.5, lambda: len(site.events()) == 9)  # one of the four at a time
    assert "died twice is running" in site.run("status").stdout
    site.open(*innocents)
    site.await_event("hog", count=3)
    until(lambda: len(held(site)) == 1)
    kill_host(site)
    start(4)
    site.await_event("end", count=3)
    [failure] = await_failures(site)
    assert (failure["payload"]["class"], failure["exception"]) == ("jobs.hog", "WorkerDied")


def test_a_long_suspect_holds_up_the_others_only_for_a_while(site):
    site.config("default: 2")
    site.app("import jobpool.pool.quarantine as quarantine; quarantine.PERIOD = 1")
    push_all(site, [job("hold", gate, jobpool={"deaths": 2, "alone": True}) for gate in "ab"])
    site.start()
    first, second = site.await_event("start"), site.await_event("start", count=2)
    assert second["at"] - first["at"] > 0.5


def test_a_third_death_that_others_shared_fails_no_job(site):
    site.config("default: 2")
    push_all(site, [job("hold", "suspect", jobpool={"deaths": 2, "alone": True})])
    site.start()
    site.await_event("start", "suspect"), site.hold("new")
    kill_host(site)
    site.open("suspect", "new")
    site.start()
    site.await_event("end", count=2)
    assert not site.failures()


def test_deaths_in_doubt_have_a_limit_too():
    claim = Claim("worker", 1, "default", job("hog").encode(), RESQUE)
    places = [
        outcomes.died(claim, Meta(deaths=before, alone=True), "", alone=True, in_doubt=True).to
        for before in range(6)
    ]
    assert places == ["back"] * 5 + ["failed"]


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("failing", "cause"),
    [("raise OSError('no database')", "OSError: no database"), ("os._exit(5)", "status 5")],
)
def test_jobs_wait_while_a_hook_fails_in_their_processes(site, failing, cause):
    site.config("default: 1\nsettings: {fork_per_job: true}")
    site.app(f"""
        @app.after_fork
        def connect(worker):
            if os.getpid() != worker.pid and not is_open("database"):
                record("refused")
                {failing}
    """)
    payloads = [job("note", number) for number in range(20)]
    push_all(site, payloads)
    site.start()
    site.await_event("refused", count=4)
    site.open("database")
    await_calm(site)
    assert (site.values("note"), site.failures()) == (list(range(20)), [])
    first, *_, fourth = (event["at"] for event in site.events("refused")[:4])
    assert fourth - first > 0.6  # it backs off
    assert site.log().count(cause) == 1
    site.await_log("works again")


SHELLING = """
    import subprocess

    @app.job
    def convert(command):
        subprocess.run(["sh", "-c", f"{command} sleep 600 & : > running; wait $!"], check=True)

    @app.job
    def fail_later():
        hold("gate")
        fail("its own fault")

    def loop(worker):
        while worker.proceed():
            try:
                with worker.busy("convert"):
                    convert("")
            except BaseException as error:
                record("raised", type(error).__name__)
"""


def term_everything(site):
    """The youngest first, which gives the job the most time to fail."""
    for process in sorted(site.processes(), key=lambda each: (each.create_time(), each.pid))[::-1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()


@FORK_OR_NOT
def test_term_to_every_process_puts_back_a_job_whose_subprocess_it_killed(site, fork_per_job):
    site.config(f"default: 1\nsettings: {{fork_per_job: {fork_per_job}}}")
    site.app(SHELLING)
    push_all(site, [job("convert", "")])
    pool = site.start()
    until((site.path / "running").exists)
    term_everything(site)
    assert pool.wait() == 0
    assert (site.waiting(), site.failures()) == ([json.loads(job("convert", ""))], [])


def test_so_it_does_when_the_subprocess_answers_with_a_status_of_its_own(site):
    site.app(SHELLING)
    site.push("convert", "trap 'exit 255' TERM;")
    site.start()
    until((site.path / "running").exists)
    [worker] = worker_ids(site)
    os.killpg(int(worker.split(":")[1]), signal.SIGTERM)
    until(lambda: worker not in worker_ids(site))
    assert (site.failures(), stat(site, "processed")) == ([], 0)


def test_so_it_does_when_the_error_names_no_subprocess_and_the_worker_hears_last(site):
    site.app("""
        import subprocess

        @app.job
        def convert():
            # It dies of TERM, and its parent gets that only when the job has failed.
            stop = "(sleep 0.02; kill $PPID) & kill $$"
            assert subprocess.run(["sh", "-c", stop]).returncode == 0
    """)
    site.push("convert")
    site.start()
    site.await_log("goes back to its queue")


def test_a_custom_loop_sees_that_as_a_shutdown(site):
    site.config("default: 1\nsettings: {engine: 'jobs:loop'}")
    site.app(SHELLING)
    pool = site.start()
    until((site.path / "running").exists)
    term_everything(site)
    pool.wait()
    assert site.values("raised") == ["Shutdown"]


def test_failures_that_no_stop_explains_stay_failures(site):
    site.config("shell: 1\nplain: 1")
    site.app(SHELLING)
    pool = site.start()
    site.push("convert", "kill $$;", queue="shell"), site.push("fail_later", queue="plain")
    assert await_failures(site)[0]["exception"] == "CalledProcessError"
    site.await_event("start")
    term_everything(site)
    site.open("gate")
    pool.wait()
    assert site.failures()[1]["error"] == "its own fault"


@pytest.mark.full
@FORK_OR_NOT
def test_every_kind_of_failure_is_counted_and_logged_as_an_error(site, fork_per_job):
    site.config(f"default: 2\nsettings: {{fork_per_job: {fork_per_job}}}")
    site.app("""
        import ctypes, signal

        @app.job
        def segfault():
            os.kill(os.getpid(), signal.SIGSEGV)

        @app.job(timeout=0.2)
        def stuck():
            ctypes.PyDLL(None).system(b"sleep 600")
    """)
    site.start()
    unknown = job("unknown", jobpool={"put_off": 5})
    push_all(site, [job("segfault"), job("stuck"), job("fail", "no"), unknown, "not json"])
    await_failures(site, 5)

    def counts():
        [group] = json.loads(site.run("status", "--json").stdout)["groups"]
        return group["jobs"]

    until(lambda: counts() == {"succeeded": 0, "failed": 5, "retried": 0, "interrupted": 2})
    lines = [line for line in site.log().splitlines() if "failed list" in line]
    assert ["ERROR" in line.upper() for line in lines] == [True] * 5


@pytest.mark.matrix
@pytest.mark.parametrize("step", [timedelta(days=1), timedelta(minutes=10)])
def test_a_dead_host_is_recovered_on_time_after_the_clock_is_set_back(site, new_site, step):
    other = new_site(site.server, "other")
    for each in (site, other):
        each.config("default: 1\nsettings: {recover_after: 1s}")
    site.start()
    site.hold("gate")
    [dead] = worker_ids(site)
    kill_host(site)
    site.redis.zincrby("resque:jobpool:beats", step.total_seconds() * 1e6, dead)
    for field in ("since", "last"):
        site.redis.hincrbyfloat("resque:jobpool:steady", field, step.total_seconds() * 1e6)
    other.start()
    other.await_event("start", "gate")


def test_a_longer_recover_after_is_not_taken_for_a_step_of_the_clock(site, new_site):
    other = new_site(site.server, "other")
    other.config("default: 1\nsettings: {recover_after: 1s}")
    site.config("default: 1\nsettings: {recover_after: 10m}")
    site.start()
    site.hold("gate")
    kill_host(site)
    other.start()
    holds_for(2, lambda: not other.events())
