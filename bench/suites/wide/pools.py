"""Pools of different shapes, on different work."""

import random
import subprocess
import sys
from statistics import mean, median
from urllib.parse import urlsplit

import redis

import jobpool
from bench import ledger, load, work
from bench.contenders import Rows
from bench.contenders.jobpool import Jobpool, jobs
from bench.pool import Pool
from bench.processes import total_pss
from bench.suites import Stats
from bench.suites.wide.sizes import sized


def _naps(workers: int, label: str, seconds: float) -> Stats:
    pool = Pool(Jobpool(), workers)
    backlog = ledger.issue(round(workers / seconds))
    pool.contender.send_bulk("nap", load.rows(backlog, seconds))
    with pool:
        pool.release()
        load.finish(backlog)
    # These jobs start in waves, so counting starts would mislead: add up their time in a window.
    spans = [(ledger.started[n], ledger.ended[n]) for n in backlog]
    opens, closes = (load.percentile((start for start, _ in spans), rank) for rank in (10, 90))
    inside = sum(max(0, min(end, closes) - max(start, opens)) for start, end in spans)
    busy_workers = inside / (closes - opens)
    return {
        (label, "jobs/s"): busy_workers / mean(end - start for start, end in spans),
        (f"{label}: time in jobs", "%"): busy_workers / workers * 100,
    }


def jobs_1ms(size: str) -> Stats:
    return _naps(*sized(size, 2, "1 ms jobs, {} workers"), seconds=0.001)


def jobs_50ms(size: str) -> Stats:
    return _naps(*sized(size, 10, "50 ms jobs, {} workers"), seconds=0.05)


def long_in_prefetch(size: str) -> Stats:
    """One-second jobs lie among no-ops, so that half the workers meet one within a prefetch."""
    longs, label = sized(size, 1, "{} long jobs among no-ops")
    pool, naps = Pool(Jobpool(), 2 * longs), []
    for count in (20_000, *[1000] * (longs - 1)):
        pool.contender.send_bulk("noop", load.rows(ledger.issue(count)))
        pool.contender.send("nap", load.rows(long := ledger.issue(1), 1))
        naps += long
    pool.contender.send_bulk("noop", load.rows(ledger.issue(1000)))
    with pool:
        pool.release()
        load.finish(range(naps[0], ledger.issued()))
    waits = [ledger.started[number + 1] - ledger.started[number] for number in naps]
    return {(f"{label}: longest wait of the next in its prefetch", "ms"): max(waits) * 1000}


def payloads(size: str) -> Stats:
    kilobytes, label = sized(size, 10, "{} kB payloads")
    return _carry(random.randbytes(kilobytes * 500).hex(), label)


def records(size: str) -> Stats:
    kilobytes, label = sized(size, 10, "{} kB of nested records")
    return _carry(load.nested_records(kilobytes), label)


def _carry(payload: object, label: str) -> Stats:
    pool = Pool(Jobpool(), 2)
    backlog = ledger.issue(2000)
    enqueue = load.each_rate(backlog, lambda number: jobs["noop"].enqueue(number, payload=payload))
    with pool:
        run = load.drain(pool, backlog)
    return {(f"{label}: enqueue", "jobs/s"): enqueue, (f"{label}: run", "jobs/s"): run}


def network(size: str) -> Stats:
    milliseconds, label = sized(size, 1, "{} ms of network delay")
    arguments = [str(urlsplit(work.REDIS_URL).port), str(milliseconds / 1000)]
    proxy = subprocess.Popen(
        [sys.executable, "-m", "bench.proxy", *arguments], stdout=subprocess.PIPE
    )
    assert proxy.stdout
    far = Jobpool()
    far.redis_url = f"redis://127.0.0.1:{int(proxy.stdout.readline())}/0"
    client = redis.Redis.from_url(far.redis_url)
    ping = median(load.timed(client.ping) for _ in range(20)) * 1000
    pool = Pool(far, 2)
    backlog = ledger.issue(100_000)
    noop = jobpool.App(redis=far.redis_url).job()(work.noop)
    single = load.each_rate(ledger.issue(50), noop.enqueue)
    enqueue = len(backlog) / load.timed(lambda: noop.enqueue_many(load.rows(backlog)))
    with pool:
        return {
            (f"{label}: a bare round trip", "ms"): ping,
            (f"{label}: single enqueue", "jobs/s"): single,
            (f"{label}: bulk enqueue", "jobs/s"): enqueue,
            (f"{label}: no-ops, 2 workers", "jobs/s"): load.drain(pool, backlog),
        }


class ManyQueues(Jobpool):
    """Serves queues by a glob, and spreads its jobs over them."""

    def __init__(self, count: int) -> None:
        super().__init__(queues="tenant_*")
        self.names = [f"tenant_{number:03}" for number in range(count)]

    def send(self, job: str, rows: Rows) -> None:
        for row in rows:
            jobs[job].options(queue=random.choice(self.names)).enqueue(*row)

    def send_bulk(self, job: str, rows: Rows) -> None:
        for index, name in enumerate(self.names):
            jobs[job].options(queue=name).enqueue_many(rows[index :: len(self.names)])


def queues(size: str) -> Stats:
    count, label = sized(size, 20, "{} queues by a glob")
    pool = Pool(ManyQueues(count), 2)
    backlog = ledger.issue(20_000)
    pool.contender.send_bulk("noop", load.rows(backlog))
    with pool:
        rate = load.drain(pool, backlog)
        load.finish(backlog)
        return {(f"{label}: no-ops, 2 workers", "jobs/s"): rate} | _at_rest(pool, label)


def workers(size: str) -> Stats:
    count, label = sized(size, 50, "{} workers")
    contender = Jobpool()
    with Pool(contender, count) as pool:
        pool.release()
        return {
            (f"{label}: start", "s"): pool.start_seconds,
            (f"{label}: PSS", "MiB"): total_pss(),
            **_at_rest(pool, label),
            (f"{label}: stop", "s"): load.timed(lambda: contender.run("stop")),
        }


def _at_rest(pool: Pool, label: str) -> Stats:
    waits = load.idle_waits(pool.contender)
    return {
        (f"{label}: enqueue to start, p50", "ms"): median(waits),
        (f"{label}: enqueue to start, p99", "ms"): load.percentile(waits, 99),
        (f"{label}: idle CPU", "% of a core"): load.idle_cpu(),
    }


def fork_per_job(size: str) -> Stats:
    count, label = sized(size, 2, "fork_per_job, {} workers")
    return {(label, "jobs/s"): load.pace(Jobpool(fork_per_job=True), count, 2000)}
