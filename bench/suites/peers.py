"""jobpool beside the other job queues. The subject is a contender's name."""

import os
import signal
import subprocess
import sys
import time
from statistics import median

from bench import contenders, ledger, load
from bench.pool import Pool
from bench.processes import holds_within, total_pss, wait_until
from bench.suites import Stats

PSS = ("Total PSS, 16 heavy workers", "MiB")
START = ("Start until all 16 work", "s")


def throughput(name: str) -> Stats:
    return {("No-op jobs, 2 workers", "jobs/s"): _rate(name, "noop")}


def results(name: str) -> Stats:
    return {("Jobs that keep a result, 2 workers", "jobs/s"): _rate(name, "echo")}


def _rate(name: str, job: str) -> float:
    contender = contenders.load(name, "throughput")
    pool = Pool(contender, 2)
    # What a contender enqueues in that time is a backlog to match its own pace.
    backlog, _ = load.send_for(contender.seconds, contender.send_bulk, job)
    with pool:
        return load.drain(pool, backlog, 1.2 * contender.seconds)


@load.redis_on_its_own_core()
def pickup(name: str, workers: int = 2) -> Stats:
    with Pool(contenders.load(name, "pickup"), workers) as pool:
        pool.release()
        load.warm_up(pool.contender, 20 * workers)
        waits = load.idle_waits(pool.contender)
    return {(f"Enqueue to start, {workers} idle workers, p50", "ms"): median(waits)}


def pickup32(name: str) -> Stats:
    return pickup(name, 32)


@load.redis_on_its_own_core()
def enqueue(name: str) -> Stats:
    contender = contenders.load(name)
    contender.send("noop", load.rows(ledger.issue(100)))
    seconds = 0.4 * contender.seconds
    return {
        ("Enqueues, single", "jobs/s"): load.send_for(seconds, contender.send)[1],
        ("Enqueues, bulk", "jobs/s"): load.send_for(seconds, contender.send_bulk)[1],
    }


def heavy(name: str) -> Stats:
    if name == contenders.LIMIT:
        return _import_once()
    return heavy_workers(contenders.load(name))


def heavy_workers(contender: contenders.Contender) -> Stats:
    with Pool(contender, 16, "heavy") as pool:
        pool.release()
        pss = total_pss()
        with load.stream(pool.contender, 200, "noop") as sent:
            time.sleep(0.2)
            pool.contender.deploy(pool)
            wait_until("the old workers are gone", pool.is_replaced)
            later = ledger.issued()
            wait_until("a new one works", lambda: any(ledger.completions[later : ledger.issued()]))
    pause = load.longest_pause(sent)
    return {PSS: pss, START: pool.start_seconds, ("Longest pause in a deploy", "ms"): pause}


def _import_once() -> Stats:
    """One process that does nothing but import the heavy app."""
    program = "import bench.heavy; print(flush=True); input()"
    pipe = subprocess.PIPE
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe)
    if not (process.stdout and process.stdout.readline()):
        raise RuntimeError("the heavy app did not import")
    return {START: time.monotonic() - began, PSS: total_pss()}


def frozen(name: str) -> Stats:
    """Only a pool that forks after loading the app can gain from `gc.freeze`."""
    with Pool(contenders.load(name), 16, "frozen") as pool:
        pool.release()
        return {("Total PSS if the app calls gc.freeze", "MiB"): total_pss()}


def recovery(name: str) -> Stats:
    with Pool(contenders.load(name), 2) as pool:
        pool.release()
        (number,) = ledger.issue(1)
        pool.contender.send("nap", [(number, 60)])
        wait_until("the job runs", lambda: ledger.attempts[number])
        killed = time.monotonic()
        os.kill(ledger.pid[number], signal.SIGKILL)
        again = holds_within(7, lambda: ledger.attempts[number] > 1)
    wait = (ledger.started[number] - killed) * 1000 if again else None
    return {("Killed worker's job runs again, if within 7 s", "ms"): wait}


def idle(name: str) -> Stats:
    with Pool(contenders.load(name), 64) as pool:
        pool.release()
        return {("Idle CPU of 64 workers and Redis", "% of a core"): load.idle_cpu()}
