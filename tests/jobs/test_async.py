"""`async def` jobs, several at a time in a worker."""

import json
import signal

import pytest
from native.rig import await_calm, await_watcher, held, job, kill_host, push_all

import jobpool
from support import Pool, alive, holds_for, until

JOBS = """
    import asyncio, contextlib, ctypes

    async def until_open(gate):
        record("start", gate)
        try:
            while not is_open(gate):
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            record("cancelled", gate)
            raise
        record("end", gate)

    @app.job(keep_result=600)
    async def wait(gate):
        await until_open(gate)
        return gate

    @app.job(timeout=0.2, keep_result=600)
    async def overrun(how):
        if how == "blocking":
            time.sleep(60)
        while how == "stubborn":
            try:
                await asyncio.sleep(60)
            except asyncio.CancelledError:
                pass
        if how == "swallowing":
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(60)
            return
        if how == "in a thread":
            await asyncio.to_thread(hold, "thread")
        if how == "in a thread's subprocess":
            await asyncio.to_thread(os.system, "sleep 60")
        await until_open("never")

    @app.job(keep_result=600)
    async def subtask(how):
        async def end():
            raise SystemExit(3) if how == "exits" else KeyError("the cause")

        async with asyncio.TaskGroup() as group:
            group.create_task(end())

    @app.job(timeout=2)
    async def spawn(gate):
        shell = await asyncio.create_subprocess_shell("sleep 60 & echo $!; wait", stdout=-1)
        record("child", gate, child=int(await shell.stdout.readline()))
        await until_open(gate)

    @app.job
    async def block(how, after=None):
        if after:
            await until_open(after)
        record("blocking")
        if how == "holding the GIL":
            ctypes.PyDLL(None).system(b"until [ -e gate-loop ]; do sleep 0.05; done")
        while not is_open("loop"):
            time.sleep(0.01)

    @app.job
    async def crash():
        record("crash")
        os._exit(1)

    @app.job(retries=1)
    async def tiny(n):
        await asyncio.sleep(0)
        record("tiny", n, loop=id(asyncio.get_running_loop()))
        if n == "fails":
            raise jobpool.Retry(delay=0)
        if n == "cancels":
            raise asyncio.CancelledError
"""


@pytest.fixture
def jobs(site, define):
    site.config("default: 1\nsettings: {concurrency: 3, shutdown_timeout: 0.2}")
    return define(JOBS)


def start_waiting(site, jobs, gates):
    handles = [jobs.wait.enqueue(gate) for gate in gates]
    pool = site.start()
    site.await_event("start", count=min(len(gates), 3))
    return pool, handles


def test_a_worker_runs_so_many_at_once_and_refills_each_place(site, jobs):
    _, handles = start_waiting(site, jobs, "abcde")
    holds_for(0.2, lambda: site.values("start") == list("abc"))
    assert len(site.waiting()) == 2
    [worker] = json.loads(site.run("status", "--json").stdout)["workers"]
    assert worker["state"] == "busy" and "jobs.wait" in json.dumps(worker["job"])

    site.open("b")
    assert handles[1].result(30) == "b"
    site.await_event("start", "d")
    assert site.values("start") == list("abcd")
    site.open(*"acde")
    assert [handle.result(30) for handle in handles] == list("abcde")


def test_a_job_that_arrives_later_joins_those_that_run(site, jobs):
    start_waiting(site, jobs, "a")
    for gate in "bc":
        site.open(gate)
        assert jobs.wait.enqueue(gate).result(30) == gate
    assert site.values("end") == ["b", "c"]


@pytest.mark.parametrize(
    "settings", ["concurrency: 20", "concurrency: 1", "max_jobs: 150, concurrency: 7"]
)
def test_a_backlog_runs_once_each_with_retries_and_failures(site, jobs, settings):
    site.config(f"default: 1\nsettings: {{{settings}}}")
    jobs.tiny.enqueue_many([("fails",), *((n,) for n in range(500))])
    site.redis.rpush("resque:queue:default", "not json")
    site.run("--burst")
    assert sorted(site.values("tiny"), key=str) == sorted([*range(500), "fails", "fails"], key=str)
    assert sorted(each["exception"] for each in site.failures()) == ["BadPayload", "Retry"]
    loops = {(event["pid"], event["loop"]) for event in site.events("tiny")}
    assert len(loops) == len(dict(loops)) == (4 if "max_jobs" in settings else 1)


def test_a_job_that_is_cancelled_from_within_fails_like_any_other(site, jobs):
    start_waiting(site, jobs, "a")
    jobs.tiny.enqueue("cancels")
    assert until(site.failures)[0]["exception"] == "CancelledError"
    assert not site.events("cancelled")


def test_a_subtask_fails_its_own_job_and_is_named_as_the_cause(site, jobs):
    start_waiting(site, jobs, "a")
    with pytest.raises(jobpool.JobFailed, match="SystemExit: 3"):
        jobs.subtask.enqueue("exits").result(30)
    with pytest.raises(jobpool.JobFailed, match="KeyError: 'the cause'") as raised:
        jobs.subtask.enqueue("raises").result(30)
    assert raised.value.backtrace[-1].endswith("in end")
    assert site.values("start") == ["a"]


def test_a_job_that_was_cut_short_is_not_over_before_its_thread(site, jobs):
    site.start()
    jobs.overrun.enqueue("in a thread")
    site.await_event("start", "thread")
    holds_for(0.5, lambda: not site.failures())
    site.open("thread")
    assert until(site.failures)[0]["exception"] == "JobTimeout"


def test_a_swallowed_cancellation_is_no_success(site, jobs):
    site.start()
    with pytest.raises(jobpool.JobFailed, match="JobTimeout"):
        jobs.overrun.enqueue("swallowing").result(30)


@pytest.mark.parametrize("how", ["awaiting", "blocking"])
def test_a_timeout_ends_one_job_and_not_its_neighbour(site, jobs, how):
    _, [neighbour] = start_waiting(site, jobs, "a")
    with pytest.raises(jobpool.JobFailed, match="JobTimeout") as raised:
        jobs.overrun.enqueue(how).result(30)
    assert any(place.endswith("in overrun") for place in raised.value.backtrace)
    site.open("a")
    assert neighbour.result(30) == "a"
    assert site.values("start").count("a") == 1


def test_a_timeout_kills_the_jobs_own_subprocesses_and_no_others(site, jobs):
    site.open("ends")
    jobs.spawn.enqueue_many([("overruns",), ("ends",)])
    start_waiting(site, jobs, "a")
    doomed, spared = (site.await_event("child", gate)["child"] for gate in ("overruns", "ends"))
    until(lambda: not alive(doomed))
    assert len(until(site.failures)) == 1 and alive(spared)


@pytest.mark.parametrize("settings", ["concurrency: 1", "fork_per_job: true"])
def test_an_async_job_that_runs_alone_has_its_result_and_timeout(site, jobs, settings):
    site.config(f"default: 1\nsettings: {{{settings}}}")
    site.start()
    for how in ("awaiting", "in a thread's subprocess"):
        with pytest.raises(jobpool.JobFailed, match=r"JobTimeout.* 0.2 s$"):
            jobs.overrun.enqueue(how).result(30)
    site.open("a")
    assert jobs.wait.enqueue("a").result(30) == "a"


@pytest.mark.full
def test_a_job_that_ignores_its_timeout_is_killed_and_its_neighbour_put_back(site, jobs):
    _, [neighbour] = start_waiting(site, jobs, "a")
    with pytest.raises(jobpool.JobFailed, match=r"JobTimeout.*killed"):
        jobs.overrun.enqueue("stubborn").result(30)
    site.await_event("start", "a", 2)
    site.open("a")
    assert neighbour.result(30) == "a"
    assert len(site.failures()) == 1


def test_term_cancels_what_runs_and_puts_it_back(site, jobs):
    pool, _ = start_waiting(site, jobs, "abcd")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert sorted(site.values("cancelled")) == list("abc")
    waiting = [job["args"][0] for job in site.waiting()]
    assert (sorted(waiting[:3]), waiting[3:]) == (list("abc"), ["d"])
    assert not site.failures()


def test_quit_lets_them_finish_and_takes_no_more(site, jobs):
    pool, _ = start_waiting(site, jobs, "ab")
    pool.signal(signal.SIGQUIT)
    site.await_log("stopping")
    site.open("a")
    site.await_event("end", "a")
    until(lambda: site.redis.get("resque:stat:processed") == b"1")
    jobs.wait.enqueue("c")
    site.open("b")
    assert pool.wait() == 0
    assert site.values("end") == ["a", "b"]
    assert [job["args"] for job in site.waiting()] == [["c"]]


def test_usr1_fails_all_that_run_and_the_worker_goes_on(site, jobs):
    pool, _ = start_waiting(site, jobs, "abcd")
    pool.signal(signal.SIGUSR1)
    later = site.await_event("start", "d")
    until(lambda: len(site.failures()) == 3)
    assert {failure["exception"] for failure in site.failures()} == {"JobAborted"}
    assert later["pid"] == site.events()[0]["pid"]


def test_a_killed_workers_jobs_come_back_together_and_after_a_second_death_alone(site, jobs):
    _, handles = start_waiting(site, jobs, "abc")
    Pool(site.events()[0]["pid"]).signal(signal.SIGKILL)
    Pool(site.await_event("start", count=6)["pid"]).signal(signal.SIGKILL)
    site.await_event("start", count=7)
    holds_for(0.2, lambda: len(site.events("start")) == 7)
    site.open(*"abc")
    assert [handle.result(30) for handle in handles] == list("abc")


def test_a_silent_hosts_jobs_come_back_together(site, jobs, new_site):
    other = new_site(site.server, "other")
    other.app(JOBS)
    for each in (site, other):
        each.config("default: 1\nsettings: {concurrency: 3, recover_after: 1s}")
    start_waiting(site, jobs, "abc")
    kill_host(site)
    other.start()
    other.await_event("start", count=3)


def test_only_the_job_that_kills_its_worker_alone_is_blamed(site, jobs):
    _, handles = start_waiting(site, jobs, "ab")
    jobs.crash.enqueue()
    site.await_event("crash", count=2)
    site.open(*"ab")
    assert [handle.result(30) for handle in handles] == list("ab")
    [failure] = until(site.failures)
    assert (failure["payload"]["class"], failure["exception"]) == ("jobs.crash", "WorkerDied")
    assert failure["payload"]["jobpool"]["deaths"] == 2  # before the last of three on its own


@pytest.mark.matrix
@pytest.mark.parametrize("how", ["sleeping", "holding the GIL"])
def test_a_worker_whose_loop_is_blocked_claims_nothing(site, jobs, how):
    site.config("default: 1\nsettings: {concurrency: 3, recover_after: 1h}")
    site.start()
    jobs.block.enqueue(how, after="a")
    site.await_event("start", "a")
    await_watcher(site)
    site.open("a")
    site.await_event("blocking")
    jobs.tiny.enqueue(1)
    holds_for(0.3, lambda: len(held(site)) == 1)
    site.open("loop")
    site.await_event("tiny")


@pytest.mark.matrix
@pytest.mark.parametrize("how", ["sleeping", "holding the GIL"])
def test_jobs_claimed_with_one_that_blocks_the_loop_go_to_a_free_worker(site, jobs, how):
    site.config("default: 1\nsettings: {concurrency: 9, recover_after: 1h}")
    push_all(site, [job("wait", "a"), job("block", how), *(job("tiny", n) for n in range(5))])
    pool = site.start()
    blocked = site.await_event("blocking")["pid"]
    until(lambda: [waiting["args"][0] for waiting in site.waiting()] == list(range(5)))
    site.config("default: 2\nsettings: {concurrency: 9, recover_after: 1h}")
    pool.signal(signal.SIGHUP)
    site.await_event("tiny", count=5)
    site.open("a", "loop")
    await_calm(site)
    assert sorted(site.values("tiny")) == list(range(5))
    assert blocked not in {event["pid"] for event in site.events("tiny")}


def test_a_plain_job_runs_alone_and_in_its_turn(site, jobs):
    start_waiting(site, jobs, "a")
    jobs.hold.enqueue("plain")
    jobs.wait.enqueue("b")
    holds_for(0.2, lambda: site.values("start") == ["a"])
    site.open("a")
    site.await_event("start", "plain")
    holds_for(0.2, lambda: site.values("start") == ["a", "plain"])
    site.open("plain")
    site.await_event("start", "b")


def test_a_free_worker_takes_the_plain_job_that_a_busy_one_cannot(site, jobs):
    site.config("default: 2\nsettings: {concurrency: 3}")
    start_waiting(site, jobs, "a")
    for count in range(1, 11):
        jobs.note.enqueue()
        assert site.await_event("note", count=count)["pid"] != site.events()[0]["pid"]


def test_a_plain_job_is_not_starved_by_fair_order(site, jobs):
    site.config('"default,plain": 1\nsettings: {concurrency: 3, order: fair}')
    start_waiting(site, jobs, "a")
    until(lambda: site.redis.exists("resque:jobpool:deploys"))  # which takes an LPUSH too
    site.redis.config_resetstat()
    jobs.note.options(queue="plain").enqueue()
    until(lambda: site.redis.info("commandstats").get("cmdstat_lpush"))  # it was given back
    jobs.wait.enqueue("b")
    holds_for(0.3, lambda: site.values("start") == ["a"])
    site.open("a")
    site.await_event("note")


def test_jobs_go_on_through_an_outage_and_are_reported_after_it(site, jobs):
    _, handles = start_waiting(site, jobs, "ab")
    site.redis.save()
    site.server.stop()
    site.open("a")
    site.await_event("end", "a")
    site.server.start()
    assert handles[0].result(30) == "a"
    site.open("b")
    assert handles[1].result(30) == "b"
    assert site.values("start") == ["a", "b"]
