"""`jobpool.testing`, as an application's tests use it."""

import asyncio
import sys
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psutil
import pytest

import jobpool
from jobpool.testing import isolated
from support import alive, until


@pytest.fixture
def app(tmp_path):
    return jobpool.App(redis=f"unix://{tmp_path}/absent.sock")


@pytest.fixture
def queue(app):
    with isolated(app) as queue:
        yield queue


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, ran):
    @app.job(name="note")
    def note(value, *, loud=False):
        ran.append(value)

    return note


def test_jobs_are_listed_in_the_order_of_their_enqueues(app, queue, note):
    app.on_enqueue(lambda job: job.headers.update(trace=job.args[0]))
    note.options(delay=3600, id="first").enqueue(1)
    note.options(queue="mail").enqueue(2, loud=True)
    note.enqueue(3)
    note.options(delay=0.25 + 60).enqueue_many([(4,), (5,)])
    assert [(j.name, j.args, j.kwargs, j.queue, j.delay, j.headers) for j in queue.jobs] == [
        ("note", [1], {}, "default", 3600, {"trace": 1}),
        ("note", [2], {"loud": True}, "mail", 0, {"trace": 2}),
        ("note", [3], {}, "default", 0, {"trace": 3}),
        ("note", [4], {}, "default", 60.25, {"trace": 4}),
        ("note", [5], {}, "default", 60.25, {"trace": 5}),
    ]
    assert queue.jobs[0].id == "first"


def test_enqueues_are_checked_as_in_production(queue, note):
    with pytest.raises(jobpool.BadPayload):
        note.enqueue(object())
    with pytest.raises(TypeError):
        note.enqueue()
    assert [bool(note.options(id="once").enqueue(n)) for n in (1, 2)] == [True, False]
    assert len(queue.jobs) == 1


def test_no_app_reaches_its_redis_within_the_block_and_each_does_after_it(server):
    apps = [jobpool.App(redis=server.url, namespace="resque") for _ in range(2)]
    jobs = [app.job(name=f"job{n}", keep_result=60)(lambda n=n: n) for n, app in enumerate(apps)]
    jobs[0].enqueue()  # so it has a connection already
    before = server.client.info("stats")["total_commands_processed"]
    with jobpool.testing.isolated(apps[0]) as queue:
        handles = [job.enqueue() for job in jobs]
        queue.drain()
        assert [handle.result(0) for handle in handles] == [0, 1]
    assert server.client.info("stats")["total_commands_processed"] == before + 1
    jobs[1].enqueue()
    assert server.client.llen("resque:queue:default") == 2


def test_blocks_share_nothing_and_leave_nothing_open(app, note):
    @app.job(name="nap")
    async def nap():
        await asyncio.sleep(0)

    def one_test():
        with isolated(app) as outer:
            assert note.options(id="held", delay=5).enqueue(1)
            with isolated(app) as inner:
                nap.enqueue()
                inner.drain()
            assert len(outer.jobs) == 1
            return app.client()

    one_test()
    descriptors = psutil.Process().num_fds()
    clients = [one_test() for _ in range(5)]
    assert psutil.Process().num_fds() <= descriptors
    assert not clients[0].call("KEYS", f"{clients[0].keys.prefix}*")


def test_drain_skips_time_so_that_jobs_run_in_their_real_order(app, queue, note, ran):
    @app.job(name="first")
    def first():
        ran.append("hour 1")
        note.options(delay=3600).enqueue("hour 2")

    note.options(at=datetime.now(UTC) + timedelta(days=400)).enqueue("next year")
    note.options(delay=5400).enqueue("hour 1.5")
    first.options(delay=3600).enqueue()
    for name in "bab":
        note.options(queue=name).enqueue(name)
    queue.drain()
    assert ran == ["b", "a", "b", "hour 1", "hour 1.5", "hour 2", "next year"]
    assert queue.jobs == []


def test_drain_can_leave_delayed_jobs_and_other_queues(app, queue, note, ran):
    app.enqueue("RubyJob", queue="legacy")
    app.named("RubyJob").options(queue="legacy", delay=120).enqueue()
    note.options(delay=60).enqueue("later")
    note.enqueue("now")
    queue.drain("default", delayed=False)
    assert ran == ["now"]
    queue.drain("default")
    assert ran == ["now", "later"]
    assert [job.name for job in queue.jobs] == ["RubyJob"] * 2


def test_retries_and_hooks_are_the_real_ones(app, queue, ran):
    @app.around_job
    def around(job):
        ran.append((job.attempt, job.last_attempt))
        yield

    @app.job(retries=2, backoff=[600, 7200], keep_result=60)
    def flaky():
        if jobpool.current_job().attempt < 3:
            raise ConnectionError
        return "done"

    handle = flaky.enqueue()
    queue.drain(delayed=False)
    assert [job.delay for job in queue.jobs] == [600]
    queue.drain()
    assert ran == [(1, False), (2, False), (3, True)]
    assert handle.result(0) == "done"
    assert jobpool.current_job(None) is None


def test_a_failure_is_raised_once_the_other_jobs_have_run(app, queue, note, ran):
    @app.job(retries=1)
    def divide(by):
        return 1 / by

    divide.enqueue(0)
    divide.enqueue("x")
    note.options(delay=3600).enqueue("all the same")
    with pytest.raises((ZeroDivisionError, TypeError)) as failure:
        queue.drain()
    assert failure.traceback[-1].name == "divide"
    assert "A later job failed too" in failure.value.__notes__[0]
    assert ran == ["all the same"]
    queue.drain()


def test_jobs_that_fail_without_raising_are_failures_too(app, queue):
    app.enqueue("nobody.has_this")
    with pytest.raises(jobpool.JobFailed, match="no job named"):
        queue.drain()
    app.job(name="odd", keep_result=60)(lambda: object()).enqueue()
    with pytest.raises(jobpool.JobFailed, match="result"):
        queue.drain()


def test_a_job_that_always_comes_back_is_named(app, queue):
    @app.job(name="poll")
    def poll():
        raise jobpool.Snooze(60)

    poll.enqueue()
    with pytest.raises(RuntimeError, match=r"20 attempts .*\(poll\)"):
        queue.drain(limit=20)


def test_ctrl_c_ends_the_drain_at_once(app, queue, note, ran):
    @app.job(name="slow", retries=5)
    def slow():
        raise KeyboardInterrupt

    slow.enqueue()
    note.enqueue(1)
    with pytest.raises(KeyboardInterrupt):
        queue.drain()
    assert ran == []
    assert [job.name for job in queue.jobs] == ["slow", "note"]


def test_jobs_run_in_this_thread_and_async_ones_on_one_loop(app, queue, ran):
    @app.job
    def plain():
        ran.append((threading.get_ident(), None))

    @app.job
    async def waits(more):
        ran.append((threading.get_ident(), asyncio.get_running_loop()))
        await (waits.aenqueue(False) if more else plain.aenqueue())

    waits.enqueue(True)
    queue.drain()
    assert [thread for thread, _ in ran] == [threading.get_ident()] * 3
    assert ran[0][1] is ran[1][1]


def test_an_async_test_is_told_how_to_drain(app, queue, ran):
    @app.job
    async def job():
        ran.append(1)

    async def test():
        await job.aenqueue()
        with pytest.raises(TypeError, match=r"to_thread\(queue.drain\)"):
            queue.drain()
        await asyncio.to_thread(queue.drain)

    asyncio.run(test())
    assert ran == [1]


def test_the_server_ends_with_a_killed_test_process(site):
    code = """
        import os, jobpool.testing
        with jobpool.testing.isolated():
            client = jobs.app.client()
            facts = client.call("INFO", "server").decode()
            print(facts.split("process_id:")[1].split()[0], client.url, flush=True)
            os.kill(os.getpid(), 9)
    """
    pid, url = site.python(code, status=-9).split()
    until(lambda: not alive(int(pid)) and not Path(url.removeprefix("unix://")).parent.exists())


def test_a_missing_server_is_named(site):
    code = "import jobpool.testing as t; t.isolated().__enter__()"
    done = site.run("-c", code, program=sys.executable, env={"PATH": str(site.path)}, status=1)
    assert "needs redis-server or valkey-server on PATH" in done.stderr


def test_the_fixture_serves_each_xdist_worker(site):
    test = """
        import pytest, jobs

        @pytest.mark.parametrize("n", range(6))
        def test_it(jobpool_queue, n):
            assert jobs.note.options(id="same").enqueue(n)
            assert [job.args for job in jobpool_queue.jobs] == [[n]]
            jobpool_queue.drain()
    """
    site.write("test_it.py", test)
    done = site.run("-m", "pytest", "-n", 2, "-W", "error", program=sys.executable)
    assert "6 passed" in done.stdout
    assert sorted(site.values("note")) == list(range(6))
    assert not site.redis.keys()


def test_cancelled_and_replaced_jobs_are_neither_listed_nor_run(queue, note, ran):
    note.enqueue_many((n,) for n in range(600))
    deep = note.options(id="deep").enqueue("cancelled")
    note.enqueue_many((n,) for n in range(600))
    assert deep.cancel()
    for word in ("replaced", "kept"):
        note.options(id="reminder", delay=60, replace=True).enqueue(word)
    assert [job.args[0] for job in queue.jobs] == [*range(600), *range(600), "kept"]
    queue.drain()
    assert ran == [*range(600), *range(600), "kept"]


def test_each_apps_failure_hooks_run_before_drain_raises(app, queue, ran):
    other = jobpool.App()
    app.on_failure(lambda job, failure: ran.append("the wrong App's"))
    other.on_failure(lambda job, failure: ran.append((job.name, failure.exception)))
    other.job(name="divide")(lambda: 1 / 0).enqueue()
    with pytest.raises(ZeroDivisionError):
        queue.drain()
    assert ran == [("divide", "ZeroDivisionError")]
