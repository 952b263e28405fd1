"""What a single job can ask for."""

import asyncio
import time
from datetime import UTC, datetime, timedelta
from statistics import median

from bench import ledger, load
from bench.contenders.jobpool import Jobpool, jobs
from bench.pool import Pool
from bench.suites import Stats
from bench.suites.wide import app
from bench.suites.wide.sizes import sized

noop, echo = jobs["noop"], jobs["echo"]


def _pool(concurrency: int = 1) -> Pool:
    contender = Jobpool(app=app.__name__, concurrency=concurrency)
    contender.prefetch = concurrency
    return Pool(contender, 2)


def _singly(count: int) -> float:
    """No-ops a second when each takes a claim of its own."""
    return load.pace(Jobpool(app="bench.suites.wide.singly"), 2, count)


def retries(size: str) -> Stats:
    count, label = sized(size, 1000, "{} jobs that are retried once")
    with _pool() as pool:
        backlog = ledger.issue(count)
        app.flaky.enqueue_many((number,) for number in backlog)
        began = time.monotonic()
        pool.release()
        load.finish(backlog)
    return {(label, "jobs/s"): count / (max(ledger.ended[n] for n in backlog) - began)}


def delays(size: str) -> Stats:
    count, label = sized(size, 1000, "{} jobs due at one moment")
    ahead = 0.5 + count / 4000
    with _pool() as pool:
        pool.release()
        numbers = ledger.issue(count)
        due, at = time.monotonic() + ahead, datetime.now(UTC) + timedelta(seconds=ahead)
        enqueue = load.each_rate(numbers, lambda number: noop.options(at=at).enqueue(number))
        if time.monotonic() > due:
            raise RuntimeError("the jobs came due before all were enqueued")
        load.finish(numbers)
    late = load.waits(dict.fromkeys(numbers, due))
    return {
        (f"{label}: enqueue", "jobs/s"): enqueue,
        (f"{label}: first is late by", "ms"): min(late),
        (f"{label}: last is late by", "ms"): max(late),
    }


def unique(size: str) -> Stats:
    count, label = sized(size, 1000, "{} unique ids")

    def enqueue(number: int) -> None:
        noop.options(id=f"job:{number}").enqueue(number)

    with _pool() as pool:
        backlog = ledger.issue(count)
        return {
            (f"{label}: enqueue", "jobs/s"): load.each_rate(backlog, enqueue),
            (f"{label}: enqueue again", "jobs/s"): load.each_rate(backlog, enqueue),
            (f"{label}: run", "jobs/s"): load.drain(pool, backlog),
        }


def results(size: str) -> Stats:
    count, label = sized(size, 1000, "{} results")

    def round_trip() -> None:
        echo.enqueue(ledger.issue(1).start).result(timeout=10)

    with _pool() as pool:
        backlog = ledger.issue(count)
        handles = {number: echo.enqueue(number) for number in backlog}
        run = load.drain(pool, backlog)
        load.finish(backlog)
        read = load.each_rate(backlog, lambda number: handles[number].result(timeout=10))
        trip = median(load.timed(round_trip) for _ in range(200))
    return {
        (f"{label}: run", "jobs/s"): run,
        (f"{label}: read", "jobs/s"): read,
        (f"{label}: enqueue to result, p50", "ms"): trip * 1000,
    }


def batches(size: str) -> Stats:
    count, label = sized(size, 5000, "{} members of a batch")
    with _pool() as pool:
        backlog, began = ledger.issue(count), time.monotonic()
        with app.app.batch() as batch:
            noop.options(batch=batch).enqueue_many(load.rows(backlog))
        enqueue, run = count / (time.monotonic() - began), load.drain(pool, backlog)
        load.finish(backlog)
    return {
        (f"{label}: enqueue", "jobs/s"): enqueue,
        (f"{label}: run", "jobs/s"): run,
        (f"{label}: as many plain jobs, claimed singly", "jobs/s"): _singly(count),
    }


def _limited(count: int, keys: int) -> float:
    """No-ops a second under a limit."""
    from bench import limited_app  # the pools of the other measures import this module

    with Pool(Jobpool(app=limited_app.__name__), 2) as pool:
        backlog = ledger.issue(count)
        limited_app.noop.enqueue_many((number, number % keys) for number in backlog)
        return load.drain(pool, backlog)


def limits(size: str) -> Stats:
    count, label = sized(size, 2000, "{} jobs under a limit")
    return {
        (f"{label}: run", "jobs/s"): _limited(count, keys=10),
        (f"{label}: as many plain jobs, claimed singly", "jobs/s"): _singly(count),
    }


def limit_keys(size: str) -> Stats:
    keys = {"small": 10, "large": 100_000}[size]
    return {("200,000 limited jobs with 10 / 100,000 keys", "jobs/s"): _limited(200_000, keys)}


def coroutines(size: str) -> Stats:
    concurrency, label = sized(size, 10, "10 ms async jobs, concurrency {}")

    async def enqueue(numbers: range) -> None:
        for number in numbers:
            await app.doze.aenqueue(number, 0.01)

    with _pool(concurrency) as pool:
        backlog = ledger.issue(concurrency * 100)
        seconds = load.timed(lambda: asyncio.run(enqueue(backlog)))
        return {
            (f"{label}: aenqueue", "jobs/s"): len(backlog) / seconds,
            (f"{label}: run, 2 workers", "jobs/s"): load.drain(pool, backlog),
        }
