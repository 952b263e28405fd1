"""Attempts by job name, however they end and whichever engine runs them."""

import signal

import pytest
from prometheus_client.parser import text_string_to_metric_families

from jobpool.pool import job_figures
from jobpool.pool.job_figures import Counters
from jobpool.pool.run_dir import RunDir
from jobpool.store import Figures
from support import Pool, until

STUBBORN = """
    import asyncio, signal

    @app.job(timeout=0.1)
    def stubborn():
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        time.sleep(600)

    @app.job(timeout=0.5)
    async def blocking():
        stubborn()

    @app.job
    async def bystander():
        record("start", "bystander")
        while len(open(SITE / "events.jsonl").readlines()) < 2:
            await asyncio.sleep(0.01)
"""


def test_a_file_keeps_its_counts_for_the_next_worker_and_bounds_its_names(tmp_path):
    run_dir = RunDir(tmp_path)
    for _worker in range(2):
        counters = Counters(run_dir.figures(7, 0))
        for name in ("", "\ud800", "é" * 300, "é" * 301, *map(str, range(2000))):
            counters.add(name, Figures(attempts=1))
        assert len(counters) < 510

    attempts = {name: f.attempts for name, f in job_figures.of_generation(run_dir, 7).items()}
    assert len(attempts) == 501 and sum(attempts.values()) == 2 * 2004
    assert (attempts["(unnamed)"], attempts["\\ud800"], attempts["é" * 127]) == (2, 2, 4)


def test_a_file_that_cannot_be_made_fails_no_job(tmp_path):
    Counters(tmp_path / "gone/figures").add("job", Figures(attempts=1))
    assert not (tmp_path / "gone").exists()


def test_metrics_have_names_as_text_and_outlast_workers_and_swaps(site, web):
    name = 'a"} 1 up{b="\\'
    site.app(f"app.job(name={name!r}, retries=1, backoff=[0])(lambda: 1 / 0)")
    site.config("{default: 1, settings: {max_jobs: 1}}")
    site.start()
    site.python(f"jobs.app.enqueue({name!r})")
    until(site.failures)
    Pool(site.hold("killed")).signal(signal.SIGKILL)
    site.await_event("start", "killed", count=2)
    site.run("swap")
    site.open("killed")

    def by_name(metric):
        families = text_string_to_metric_families(web.get("/metrics")[1])
        samples = [sample for family in families for sample in family.samples]
        return {s.labels["job_name"]: s.value for s in samples if s.name == f"jobpool_{metric}"}

    until(lambda: by_name("attempts_total") == {name: 2, "jobs.hold": 2})
    assert by_name("attempt_failures_total") == {name: 2, "jobs.hold": 1}
    assert by_name("attempt_run_seconds_sum")["jobs.hold"] > 0
    assert by_name("attempt_wait_seconds_count")[name] == 2


@pytest.mark.full
def test_a_kill_for_a_timeout_is_a_failure_of_the_overdue_job_alone(site, published):
    site.app(STUBBORN)
    site.config("{default: 1, plain: 1, settings: {concurrency: 5}}")
    site.start()
    site.push("stubborn", queue="plain")
    site.push("bystander")
    site.await_event("start", "bystander")
    site.push("blocking")
    expected = {"jobs.stubborn": (1, 1), "jobs.blocking": (1, 1), "jobs.bystander": (2, 0)}
    until(lambda: published.counts() == expected)


@pytest.mark.full
def test_figures_outlast_the_housekeeper_and_an_outage(site, published):
    housekeeper = Pool(site.start().housekeeper())
    site.push("note")
    until(lambda: published.counts() == {"jobs.note": (1, 0)})
    housekeeper.signal(signal.SIGKILL)
    site.hold("outage")
    site.redis.execute_command("CLIENT", "PAUSE", 8000)
    site.open("outage")
    site.await_log("held up")
    site.run("stop")
    until(lambda: published.counts() == {"jobs.note": (1, 0), "jobs.hold": (1, 0)})


@pytest.mark.full
def test_a_burst_is_counted(site, published):
    site.push("note")
    site.run("--burst")
    assert published.counts() == {"jobs.note": (1, 0)} and not published.pools()


@pytest.mark.full
@pytest.mark.parametrize("worker_class", ["rq.Worker", "rq.SimpleWorker"])
def test_rq_publishes_on_its_own_server_without_its_password(site, published, worker_class):
    site.redis.execute_command("ACL", "SETUSER", "rq", "on", ">secret", "~*", "&*", "+@all")
    url = f"redis://rq:secret@127.0.0.1:{site.server.port}/0"
    site.config(
        f"default: 1\nsettings: {{engine: rq, rq: {{url: '{url}', worker_class: {worker_class}}}}}"
    )
    site.app(f"""
        import redis, rq, signal
        queue = rq.Queue(connection=redis.Redis.from_url({url!r}))

        def stubborn():
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            time.sleep(600)
    """)
    del site.env["REDIS_URL"]
    site.start()
    site.python("""
        jobs.queue.enqueue("jobs.record", "note")
        jobs.queue.enqueue("math.sqrt", -1)
        jobs.queue.enqueue("jobs.stubborn", job_timeout=1)
        jobs.queue.enqueue("time.sleep", 600, job_id="long")
    """)

    pool = published.pool(
        lambda p: [j for w in p.workers for j in w.jobs if j.name == "time.sleep"]
    )
    assert [job.id for worker in pool.workers for job in worker.jobs] == ["long"]
    assert [(s.engine, s.url) for s in pool.stores] == [("rq", url.replace("secret", "***"))]
    expected = {"jobs.record": (1, 0), "math.sqrt": (1, 1), "jobs.stubborn": (1, 1)}
    until(lambda: published.counts() == expected)


@pytest.mark.full
def test_a_custom_loop_shows_the_jobs_that_it_marks(site, published, web):
    site.app("""
        import contextlib

        def loop(worker):
            with contextlib.suppress(ValueError), worker.busy("parse\\n\\x1b"):
                raise ValueError
            with worker.busy("listen", id="7"):
                time.sleep(600)
    """)
    site.config("{default: 1, settings: {engine: 'jobs:loop'}}")
    site.start()
    until(lambda: published.counts() == {"parse\n\x1b": (1, 1)})
    assert r'jobpool_attempts_total{job_name="parse\\n\\x1b"} 1.0' in web.get("/metrics")[1]
    pool = published.pool(lambda pool: pool.workers and pool.workers[0].jobs)
    assert [(job.name, job.id) for job in pool.workers[0].jobs] == [("listen", "7")]
