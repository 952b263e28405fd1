"""Nothing that a job started outlives its worker, nor the job if that was interrupted."""

import _multiprocessing
import os
import signal

import pytest

from support import alive, holds_for, until
from support.shop import shops

PROCESSES = """
import multiprocessing, subprocess
from concurrent.futures import ProcessPoolExecutor

@app.job
def start(apart=False):
    global POOL, OLD
    POOL, OLD = ProcessPoolExecutor(2), multiprocessing.Pool(1)
    POOL.submit(int).result()
    pooled = [*POOL._processes, OLD.apply(os.getpid)]
    child = subprocess.Popen(["sleep", "600"], start_new_session=apart)
    orphan = subprocess.check_output("sleep 600 > /dev/null & echo $!", shell=True)
    daemon = subprocess.Popen(
        "sleep 600 > /dev/null & echo $!", shell=True, stdout=-1, start_new_session=True
    ).communicate()[0]
    record("started", [*pooled, child.pid, int(orphan)], daemon=int(daemon))
"""

THREADS = """
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

THREADS, PROCESSES = ThreadPoolExecutor(2), None

def task(seconds):
    record("task")
    time.sleep(seconds)

@app.job
def fan_out():
    calls = [THREADS.submit(task, 0.1) for _ in range(200)]
    for call in calls:
        call.result()

@app.job
def fan_out_within():
    with ThreadPoolExecutor(2) as pool:
        for _ in range(200):
            pool.submit(task, 0.1)
        time.sleep(600)

@app.job
def leave_thread():
    threading.Thread(target=task, args=[600]).start()
    time.sleep(600)

@app.job
def leave_call():
    THREADS.submit(task, 600).result()

@app.job
def use_processes(seconds):
    global PROCESSES
    PROCESSES = PROCESSES or ProcessPoolExecutor(1)
    PROCESSES.submit(time.sleep, seconds).result()
    record("used")

@app.job
def use_threads():
    record("used", THREADS.submit(int).result())
"""


@pytest.mark.matrix
@shops("native", "rq", slow=["fork_per_job", "rq-no-fork", "custom"])
def test_a_jobs_processes_end_with_their_worker_but_for_a_daemon(shop, site):
    pool = shop.start(PROCESSES, "max_jobs: 2")
    for _ in range(3):
        shop.enqueue("start")
    site.await_event("started", count=3)
    first, second, third = site.values("started")
    until(lambda: not any(map(alive, first + second)))
    if shop.engine in ("fork_per_job", "rq"):  # then its process pools end with the job's process
        until(lambda: not any(map(alive, third[:-2])))
    assert alive(third[-2])
    site.run("stop")
    pool.wait()
    until(lambda: not any(map(alive, third)))
    assert all(alive(event["daemon"]) for event in site.events("started"))


@pytest.mark.parametrize("killed", ["worker", "manager"])
def test_so_they_do_when_an_idle_worker_or_its_manager_is_killed(shop, site, killed):
    pool = shop.start(PROCESSES)
    shop.enqueue("start", killed == "manager")
    started = site.await_event("started")
    pool.await_workers(1, "Waiting")
    os.kill(started["pid"] if killed == "worker" else pool.pid, signal.SIGKILL)
    until(lambda: not any(map(alive, started["value"])))


@pytest.mark.matrix
@shops("native", "rq", slow=["fork_per_job", "rq-no-fork", "custom"])
def test_a_timed_out_jobs_tasks_end_with_it(shop, site):
    shop.start(THREADS, "timeout: 1" if "rq" in shop.engine else "timeout: 0.3")
    shop.enqueue("fan_out")
    shop.enqueue("use_threads")
    site.await_event("used", 0)
    tasks = len(site.events("task"))
    assert 0 < tasks < 200
    holds_for(0.3, lambda: len(site.events("task")) == tasks)


def test_an_executors_with_block_waits_for_no_more_tasks_and_the_worker_stays(shop, site):
    shop.start(THREADS, "timeout: 0.3")
    shop.enqueue("fan_out_within")
    shop.enqueue("note")
    assert site.await_event("note")["pid"] == site.await_event("task")["pid"]


@pytest.mark.matrix
@pytest.mark.parametrize("job", ["leave_thread", "leave_call"])
def test_a_thread_that_goes_on_costs_its_worker(shop, site, job):
    shop.start(THREADS, "timeout: 0.3")
    shop.enqueue(job)
    shop.enqueue("note")
    first = site.await_event("task")["pid"]
    assert site.await_event("note")["pid"] != first
    until(lambda: not alive(first))
    assert [failure["exception"] for failure in site.failures()] == ["JobTimeout"]


def test_a_timeout_leaves_no_broken_process_pool_to_the_next_job(shop, site):
    shop.start(THREADS, "timeout: 1")
    shop.enqueue("use_processes", 600)
    shop.enqueue("use_processes", 0)
    site.await_event("used")


@pytest.mark.matrix
@pytest.mark.parametrize("concurrency", [1, 5])
def test_async_jobs_run_on_the_apps_loop_and_their_work_ends_with_them(shop, site, concurrency):
    code = """
import asyncio, uvloop
asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

@app.job
async def echo():
    child = await asyncio.create_subprocess_shell("echo hello", stdout=-1)
    output, _ = await child.communicate()
    record("echo", [output.decode(), isinstance(asyncio.get_running_loop(), uvloop.Loop)])

@app.job(timeout=0.5)
async def linger():
    child = await asyncio.create_subprocess_exec("sleep", "600")
    record("child", child.pid)
    for _ in range(200):
        THREADS.submit(task, 0.1)
    await child.wait()
"""
    pool = shop.start(THREADS + code, f"concurrency: {concurrency}")
    shop.enqueue("linger")
    child = site.await_event("child")
    assert until(site.failures)[0]["exception"] == "JobTimeout"
    until(lambda: not alive(child["value"]))
    tasks = len(site.events("task"))
    shop.enqueue("echo")
    assert site.await_event("echo", ["hello\n", True])["pid"] == child["pid"]
    holds_for(0.3, lambda: len(site.events("task")) == tasks)
    pool.await_workers(1, "Waiting")
    site.run("stop")
    assert pool.wait() == 0


@pytest.mark.matrix
@pytest.mark.parametrize("preload", ["true", "false"])
def test_a_pool_of_spawned_processes_ends_and_its_semaphores_are_removed(shop, site, preload):
    code = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

@app.job
def start():
    global POOL
    POOL = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    POOL.submit(int).result()
    record("started", semaphore=POOL._call_queue._rlock._semlock.name)
"""
    pool = shop.start(code, f"preload: {preload}")
    shop.enqueue("start")
    started = site.await_event("started")
    site.run("stop")
    assert pool.wait() == 0
    until(lambda: not site.processes())
    with pytest.raises(FileNotFoundError):
        _multiprocessing.sem_unlink(started["semaphore"])
    assert "Traceback" not in site.log()


@shops(slow=["rq"])
def test_rqs_async_job_starts_a_subprocess_on_uvloop(shop, site):
    shop.start("""
        import asyncio, uvloop
        asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())

        async def run():
            child = await asyncio.create_subprocess_exec("sh", "-c", "exit 3")
            record("ran", [type(asyncio.get_running_loop()).__module__, await child.wait()])
    """)
    shop.enqueue("run")
    assert site.await_event("ran")["value"] == ["uvloop", 3]
