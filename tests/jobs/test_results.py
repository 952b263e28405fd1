import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import jobpool
from support import holds_for, until

JOBS = """
    @app.job(keep_result=600)
    def echo(value, gate=None):
        if gate:
            hold(gate)
        return value

    @app.job(keep_result=600, retries=1)
    def broken():
        record("try")
        if len((SITE / "events.jsonl").read_text().splitlines()) == 1:
            raise jobpool.Retry(delay=0)
        raise KeyError("missing")

    @app.job(keep_result=600)
    def odd():
        return {1}

    @app.job(keep_result=0.2)
    def brief():
        return 1
"""


@pytest.fixture(params=["result", "aresult"])
def wait(request):
    if request.param == "result":
        return lambda handle, timeout=30: handle.result(timeout)
    return lambda handle, timeout=30: asyncio.run(handle.aresult(timeout))


def calls(site, command):
    stats = site.redis.info("commandstats").get(f"cmdstat_{command}", {})
    return stats.get("calls", 0) + stats.get("rejected_calls", 0)


@pytest.mark.matrix
def test_a_result_is_the_value_or_the_last_failure(site, define, wait):
    jobs = define(JOBS)
    site.start()
    with pytest.raises(jobpool.JobFailed, match="KeyError: 'missing'") as raised:
        wait(jobs.broken.enqueue())
    assert raised.value.backtrace[0].endswith("in broken")
    with pytest.raises(jobpool.JobFailed, match="result holds a value of type set"):
        wait(jobs.odd.enqueue())
    for value in (None, 0, {"failure": [2**70, "é"]}, "x" * 3_000_000):
        handle = jobs.echo.enqueue(value)
        assert wait(handle) == value
        assert wait(jobs.echo.handle(handle.run), 0) == value


@pytest.mark.matrix
def test_every_waiter_blocks_without_polling_and_the_result_still_expires(site, define, wait):
    handle = define(JOBS).echo.enqueue("late")
    with ThreadPoolExecutor() as threads:
        waiters = [threads.submit(wait, handle) for _ in range(3)]
        until(lambda: site.redis.info("clients")["blocked_clients"] == 3)
        with pytest.raises(TimeoutError, match="has not finished"):
            wait(handle, 0.3)
        assert calls(site, "blmove") <= 5
        site.start()
        assert [waiter.result() for waiter in waiters] == ["late"] * 3
    assert 0 < site.redis.ttl(f"resque:jobpool:result:{handle.run}") <= 600


def test_a_result_expires(site, define):
    handle = define(JOBS).brief.enqueue()
    site.run("--burst")
    assert site.redis.get("resque:stat:processed") == b"1"
    until(lambda: not site.redis.keys("*result*"))
    with pytest.raises(TimeoutError, match="expired"):
        handle.result(0)


def test_a_wait_outlasts_a_restart_of_redis(site, define, wait):
    handle = define(JOBS).echo.enqueue("back")
    site.redis.save()
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait, handle)
        until(lambda: site.redis.info("clients")["blocked_clients"])
        site.server.stop()
        with pytest.raises(TimeoutError, match=r"no word of job .* Redis at"):
            wait(handle, 0.2)
        site.server.start()
        site.start()
        assert waiter.result() == "back"


@pytest.mark.matrix
def test_a_wait_on_a_silent_redis_ends(site, define, wait):
    handle = define(JOBS).echo.enqueue(1)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait, handle, 0.5)
        until(lambda: site.redis.info("clients")["blocked_clients"] or waiter.done())
        site.server.process.send_signal(signal.SIGSTOP)
        assert isinstance(waiter.exception(), TimeoutError)


def test_a_result_arrives_through_a_full_redis(site, define, wait):
    handle = define(JOBS).echo.enqueue("full")
    site.redis.config_set("maxmemory", 1)
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(wait, handle)
        until(lambda: calls(site, "blmove"))
        site.start()
        assert waiter.result() == "full"


def test_more_coroutines_can_wait_than_there_are_threads(site, define):
    echo = define(JOBS).echo

    async def gather():
        handles = [await echo.aenqueue(n) for n in range(60)]
        results = asyncio.gather(*(handle.aresult(30) for handle in handles))
        await asyncio.to_thread(until, lambda: site.redis.info()["blocked_clients"] == 60)
        site.start()
        return await results

    assert asyncio.run(gather()) == list(range(60))


PARENTS = """
    import asyncio

    def child(number):
        record("start", number)
        while not is_open("both"):
            time.sleep(0.01)
        return echo.enqueue(number)

    @app.job
    def parent():
        record("got", echo.enqueue(7, "g").result())

    @app.job
    def plain(number):
        record("got", child(number).result())

    @app.job
    async def overlapping(number):
        record("got", await child(number).aresult())
"""


@pytest.mark.full
@pytest.mark.parametrize(
    "settings", ["{}", pytest.param("{fork_per_job: true}", marks=pytest.mark.full)]
)
def test_a_deadlock_of_waits_for_results_is_named_and_does_not_outlast_a_stop(site, settings):
    site.config(f"default: 2\nsettings: {settings}")
    site.app(JOBS + PARENTS)
    pool = site.start()
    for number, job in enumerate(["plain", "overlapping"]):
        site.push(job, number)
        site.await_event("start", number)
    site.open("both")
    site.await_log("deadlock: every worker of default runs a job that waits for another job's")
    assert site.run("health", status=1).stdout.startswith("deadlock")

    site.run("stop")
    assert pool.wait() == 0
    left = sorted(job["class"] for job in site.waiting())
    assert left == ["jobs.echo", "jobs.echo", "jobs.overlapping", "jobs.plain"]
    assert site.failures() == []


@pytest.mark.full
def test_async_jobs_that_fill_their_worker_with_waits_are_a_deadlock(site):
    site.config("default: 1\nsettings: {concurrency: 2}")
    site.app(JOBS + PARENTS)
    site.open("both")
    for number in range(2):
        site.push("overlapping", number)
    pool = site.start()
    site.await_log("deadlock")
    site.run("stop")
    assert (pool.wait(), len(site.waiting()), site.failures()) == (0, 4, [])


@pytest.mark.full
@pytest.mark.parametrize("where", [pytest.param("here", marks=pytest.mark.full), "in another pool"])
def test_a_stop_lets_a_job_wait_for_one_that_is_running(site, where):
    site.config(f"default,first: {2 if where == 'here' else 1}")
    site.app(JOBS + PARENTS)
    pool = site.start()
    if where != "here":
        site.run("--daemon", "-a", "other", "-c", site.write("other.yml", "default: 1"))
    site.push("parent", queue="first")
    site.await_event("start", "g")
    pool.signal(signal.SIGQUIT)
    holds_for(7, lambda: not site.waiting("first"))
    site.open("g")
    assert pool.wait() == 0
    assert site.values("got") == [7]
