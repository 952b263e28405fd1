"""Fair order, `--burst`, `around_job` and Django's connections."""

import signal

import pytest

import jobpool

DJANGO = """
    import asyncio
    from asgiref.sync import sync_to_async
    from django.db import connection

    def query():
        record("connected", connection.connection is not None)
        cursor = connection.cursor()
        cursor.execute("SELECT 1")
        return cursor

    @app.job
    def plain():
        query()

    @app.job(timeout=0.2)
    def overrun():
        query()
        time.sleep(60)

    @app.job
    async def quick():
        await sync_to_async(query)()

    @app.job
    async def slow():
        cursor = await sync_to_async(query)()
        await asyncio.sleep(0.3)
        record("row", await sync_to_async(cursor.fetchone)())
"""


@pytest.mark.parametrize(("order", "expected"), [("strict", "aaabbc"), ("fair", "abcaba")])
def test_the_order_of_queues(site, order, expected):
    site.app("@app.job\ndef slow(name):\n    note(name)\n    time.sleep(0.005)")
    site.config(f'"a,b,c": 1\nsettings: {{order: {order}}}')
    for queue in "cbbaaa":
        site.push("slow", queue, queue=queue)
    site.run("--burst")
    assert "".join(site.values("note")) == expected


def test_a_burst_runs_what_its_jobs_enqueue_and_leaves_what_is_not_due(site, define):
    jobs = define("""
        @app.job
        def chain(n):
            note(n)
            if n:
                chain.options(queue="ab"[n % 2]).enqueue(n - 1)
    """)
    site.config("a: 1\nb: 1")
    jobs.chain.options(queue="a", delay=0.001).enqueue(5)
    jobs.chain.options(queue="a", delay=3600).enqueue(9)
    site.run("--burst")
    assert site.values("note") == [5, 4, 3, 2, 1, 0]
    assert site.redis.zcard("resque:jobpool:delayed") == 1


@pytest.mark.matrix
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_hooks_nest_around_each_attempt_and_see_its_exception(site, define, kind):
    jobs = define(f"""
        import contextlib, contextvars
        trace = contextvars.ContextVar("trace")

        @app.around_job
        def outer(job):
            record("hook", [job.name, job.queue, job.id, job.args, job.kwargs, job.attempt])
            trace.set(job.attempt)
            try:
                yield
            except BaseException as error:
                record("hook", type(error).__name__)
                raise

        @app.around_job
        @contextlib.contextmanager
        def inner(job):
            record("hook", "inner")
            yield

        @app.job(retries=1)
        {kind} work(a, b):
            record("hook", trace.get())
            raise jobpool.Retry(delay=0) if trace.get() == 1 else KeyError
    """)
    jobs.work.options(id="x").enqueue(1, b=2)
    done = site.run("--burst")
    assert "info: jobs.work raised Retry" in done.stdout + done.stderr  # asked for, so no error
    told = ["jobs.work", "default", "x", [1], {"b": 2}]
    expected = [[*told, 1], "inner", 1, "Retry", [*told, 2], "inner", 2, "KeyError"]
    assert site.values("hook") == expected
    assert [failure["exception"] for failure in site.failures()] == ["KeyError"]


def test_a_hook_that_raises_fails_the_job_and_not_the_worker(site):
    site.app("@app.around_job\ndef broken(job):\n    raise OSError('no tracer')")
    site.push("note")
    site.push("note")
    site.run("--burst")
    assert [failure["error"] for failure in site.failures()] == ["no tracer"] * 2


def test_a_job_that_swallows_the_shutdown_is_still_put_back(site):
    site.app("@app.job\ndef careless():\n    try:\n        hold('a')\n    except:\n        pass")
    site.config("default: 1\nsettings: {shutdown_timeout: 0.1}")
    site.push("careless")
    pool = site.start()
    site.await_event("start")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert [job["class"] for job in site.waiting()] == ["jobs.careless"]


def test_a_failure_names_its_cause_and_the_log_a_line_of_the_apps(site):
    site.app("""
        class Later(jobpool.Retry):
            def __init__(self):
                pass

        @app.job
        def parse():
            try:
                json.loads("")
            except ValueError:
                raise Later

        @app.job
        def in_library():
            json.loads("")
    """)
    site.push("parse")
    site.push("in_library")
    log = site.run("--burst")
    wrapped, _ = site.failures()
    assert wrapped["backtrace"][1].startswith("caused by JSONDecodeError: Expecting value")
    assert ":in in_library; see" in log.stdout + log.stderr


def test_a_hook_cannot_be_async():
    async def hook(job):
        yield

    with pytest.raises(TypeError, match="not async def"):
        jobpool.App().around_job(hook)


def test_each_job_has_fresh_django_connections_that_no_other_closes(site):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3"}
    site.write("settings.py", f"DATABASES = {{'default': {database}}}")
    site.app(DJANGO)
    site.config("default: 1\nsettings: {concurrency: 2}")
    for job in ("plain", "plain", "slow", "quick", "quick"):
        site.push(job)
    site.run("--burst", env={"DJANGO_SETTINGS_MODULE": "settings"})
    assert not site.failures()
    assert (site.values("connected"), site.values("row")) == ([False] * 5, [[1]])


def test_a_lasting_django_connection_is_kept_unless_its_job_was_cut_short(site):
    database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db.sqlite3", "CONN_MAX_AGE": None}
    site.write("settings.py", f"DATABASES = {{'default': {database}}}")
    site.app(DJANGO)
    for job in ("plain", "overrun", "plain"):
        site.push(job)
    site.run("--burst", env={"DJANGO_SETTINGS_MODULE": "settings"})
    assert site.values("connected") == [False, True, False]
