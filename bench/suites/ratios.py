"""Paths that applications use, each beside what it is held to. The subject is one of the two."""

import asyncio
import os
import socket
import time
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import hiredis
import msgspec
import redis

from bench import ledger, load, work
from bench.contenders.celery import EARLY_ACKS, Celery
from bench.contenders.jobpool import Jobpool, jobs
from bench.contenders.rq import StockRq
from bench.pool import Pool
from bench.processes import descendants
from bench.results import OURS
from bench.suites import Stats
from bench.suites.peers import heavy, heavy_workers, pickup, results, throughput

__all__ = ["heavy", "pickup", "results", "throughput"]

client = redis.Redis.from_url(work.REDIS_URL)
noop = jobs["noop"]


def _enqueues(count: int, enqueue: Callable[[int], object]) -> float:
    load.each_rate(range(count // 10), enqueue)
    return load.each_rate(range(count), enqueue)


@load.redis_on_its_own_core()
def single(subject: str) -> Stats:
    url = urlsplit(work.REDIS_URL)
    bare = socket.create_connection((url.hostname, url.port))

    def round_trip(number: int) -> None:
        bare.send(hiredis.pack_command(("RPUSH", "jobs", number)))
        bare.recv(100)

    rate = _enqueues(10_000, noop.enqueue if subject == OURS else round_trip)
    return {("Single enqueues", "jobs/s"): rate}


@load.redis_on_its_own_core()
def aenqueue(subject: str) -> Stats:
    async def rate(enqueue: Callable[[range], Awaitable[object]]) -> float:
        began = time.monotonic()
        for start in range(0, 10_000, 100):
            await enqueue(range(start, start + 100))
        return 10_000 / (time.monotonic() - began)

    async def in_turn(numbers: range) -> None:
        for number in numbers:
            await noop.aenqueue(number)

    def at_once(numbers: range) -> Awaitable[object]:
        return asyncio.gather(*map(noop.aenqueue, numbers))

    one = many = _enqueues(10_000, noop.enqueue)
    if subject == OURS:
        one, many = asyncio.run(rate(in_turn)), asyncio.run(rate(at_once))
    return {("aenqueue, one at a time", "jobs/s"): one, ("aenqueue, 100 at once", "jobs/s"): many}


@load.redis_on_its_own_core()
def records(subject: str) -> Stats:
    payload = load.nested_records(100)

    def enqueue(number: int) -> None:
        noop.enqueue(number, payload)

    def push(number: int) -> None:
        client.rpush("jobs", msgspec.json.encode([number, payload]))

    rate = _enqueues(500, enqueue if subject == OURS else push)
    return {("Enqueues of 100 kB of nested records", "jobs/s"): rate}


def empty_queues(subject: str) -> Stats:
    """The busy queue is the last that a glob matches."""
    count = 5000 if subject == OURS else 3
    client.sadd("resque:queues", *(f"before_{number:04}" for number in range(count)))
    pool = Pool(Jobpool(queues="*"), 2)
    backlog, _ = load.send_for(1, pool.contender.send_bulk)
    label = "One queue among 5,000 empty ones"
    with pool:
        rate = load.drain(pool, backlog)
        load.finish(backlog)
    pool = Pool(Jobpool(queues="*"), 2)
    backlog = ledger.issue(1000)
    pool.contender.send_bulk("nap", load.rows(backlog, 0.0015))
    with pool:
        singly = load.drain(pool, backlog)
        load.finish(backlog)
        return {
            (f"{label}: no-ops", "jobs/s"): rate,
            (f"{label}: 1.5 ms jobs, claimed singly", "jobs/s"): singly,
            (f"{label}: idle CPU", "% of a core"): load.idle_cpu(),
        }


class ReadmePool(Jobpool):
    def counts(self, workers: int) -> dict[str, int]:
        return {"mail": 1, "mail,default,low": workers}


def at_rest(_subject: str) -> Stats:
    with Pool(ReadmePool(), 4) as pool:
        pool.release()
        load.warm_up(pool.contender, 100)
        time.sleep(5)
        requests = load.requests_a_second()
        connections = sum(len(process.net_connections("tcp")) for process in descendants())
    return {
        ("The README's pool, idle: connections", "open"): connections,
        ("The README's pool, idle: requests", "a second"): requests,
    }


class RqEngine(StockRq):
    def commands(self, workers: int) -> list[list[str]]:
        quiet = {"logging_level": "warning"}
        return Jobpool(engine="rq", app=StockRq.__module__, rq=quiet).commands(workers)


def rq_engine(subject: str) -> Stats:
    """Both run RQ's default worker, which forks for each job."""
    contender = RqEngine() if subject == OURS else StockRq()
    return {("No-ops under engine: rq", "jobs/s"): load.pace(contender, 2, 1000, seconds=4)}


class CeleryEngine(Celery):
    def commands(self, workers: int) -> list[list[str]]:
        return Jobpool(queues="celery", engine="celery", app=Celery.__module__).commands(workers)

    def deploy(self, pool: Pool) -> None:
        Jobpool().deploy(pool)


def _celery_pace(subject: str) -> float:
    contender = CeleryEngine() if subject == OURS else Celery("throughput")
    return load.pace(contender, 2, 10_000, seconds=4)


def celery_late(subject: str) -> Stats:
    return {("No-ops under engine: celery, with acks_late", "jobs/s"): _celery_pace(subject)}


def celery_early(subject: str) -> Stats:
    os.environ[EARLY_ACKS] = "1"
    return {("No-ops under engine: celery, without acks_late", "jobs/s"): _celery_pace(subject)}


def celery_heavy(subject: str) -> Stats:
    """Beside Celery's prefork pool, which deploys by HUP."""
    figures = heavy_workers(CeleryEngine() if subject == OURS else Celery())
    return {(f"{label}, engine: celery", unit): value for (label, unit), value in figures.items()}
