"""Ways to send jobs, and the figures that follow from what they wrote in the ledger."""

import os
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from statistics import quantiles

import msgspec
import redis

from bench import ledger
from bench.contenders import Contender, Rows
from bench.pool import Pool
from bench.processes import cpu_seconds, descendants, holds_within, wait_until
from bench.work import REDIS_URL

Sent = dict[int, float]  # job number: when its enqueue began


def rows(numbers: range, *arguments: object) -> Rows:
    return [(number, *arguments) for number in numbers]


def nested_records(kilobytes: int) -> list[object]:
    def record(number: int) -> object:
        to = {"city": "Oslo", "zip": f"{number:04}"}
        return {"id": 10_000 + number, "tags": ["new", "paid"], "price": 9.5, "to": to}

    return list(map(record, range(kilobytes * 1000 // len(msgspec.json.encode(record(0))))))


def timed(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def each_rate(numbers: range, action: Callable[[int], object]) -> float:
    """Call `action` on each number. Returns calls a second."""
    return len(numbers) / timed(lambda: [action(number) for number in numbers])


def percentile(values: Iterable[float], rank: int) -> float:
    return quantiles(values, n=100, method="inclusive")[rank - 1]


def send_for(
    seconds: float, send: Callable[[str, Rows], None], job: str = "noop"
) -> tuple[range, float]:
    """Send jobs for a time, in calls of about 0.1 s. Returns them and how many went a second."""
    first, size, spent = ledger.issued(), 100, 0.0
    while spent < seconds and ledger.issued() < ledger.CAPACITY // 2:
        batch = rows(ledger.issue(size))
        began = time.monotonic()
        send(job, batch)
        took = time.monotonic() - began
        spent += took
        size = max(1, round(size * 0.1 / took))
    sent = range(first, ledger.issued())
    return sent, len(sent) / spent


def finish(numbers: range) -> None:
    wait_until("the jobs are done", lambda: ledger.all_done(numbers))


def drain(pool: Pool, backlog: range, seconds: float = 1.2) -> float:
    """Release a pool on its backlog, until that is done or the time is up. Returns jobs a second.

    The first and last tenth are left out: not every worker is at work in them.
    """
    pool.release()
    holds_within(seconds, lambda: ledger.all_done(backlog))
    if max(ledger.completions[backlog.start : backlog.stop]) > 1:
        raise RuntimeError("a job ran twice")
    starts = sorted(filter(None, ledger.started[backlog.start : backlog.stop]))
    middle = starts[len(starts) // 10 : -len(starts) // 10]
    return (len(middle) - 1) / (middle[-1] - middle[0])


def pace(contender: Contender, workers: int, count: int, seconds: float = 1.2) -> float:
    """No-ops a second through a backlog of `count`."""
    pool = Pool(contender, workers)
    backlog = ledger.issue(count)
    contender.send_bulk("noop", rows(backlog))
    with pool:
        return drain(pool, backlog, seconds)


def waits(sent: Sent) -> list[float]:
    """Milliseconds from enqueue to start, of the jobs that started."""
    return [(ledger.started[n] - at) * 1000 for n, at in sent.items() if ledger.started[n]]


def warm_up(contender: Contender, count: int) -> None:
    """A fresh fork's first jobs copy pages and specialise bytecode; a lasting pool is past that."""
    numbers = ledger.issue(count)
    for number in numbers:
        contender.send("noop", [(number,)])
        time.sleep(0.001)
    finish(numbers)


def idle_waits(contender: Contender, count: int = 100) -> list[float]:
    """The waits of no-ops that come about 10 ms apart, unevenly so that no poll falls in step."""
    settling = count // 5
    numbers, sent = ledger.issue(settling + count), {}
    for number in numbers:
        time.sleep(random.uniform(0.005, 0.015))
        sent[number] = time.monotonic()
        contender.send("noop", [(number,)])
    finish(numbers)
    return waits(sent)[settling:]


def _redis_pid() -> int:
    return int(redis.Redis.from_url(REDIS_URL).info("server")["process_id"])


@contextmanager
def redis_on_its_own_core() -> Iterator[None]:
    """For round trips, whose time otherwise depends on whether both ends land on one core."""
    server, cores = _redis_pid(), os.sched_getaffinity(0)
    os.sched_setaffinity(server, {max(cores)})
    os.sched_setaffinity(0, cores - {max(cores)} or cores)
    try:
        yield
    finally:
        os.sched_setaffinity(server, cores)
        os.sched_setaffinity(0, cores)


def idle_cpu(seconds: float = 20) -> float:
    """Percent of a core that the pool and Redis use together, once a start's work is done."""
    time.sleep(10)
    pids = [_redis_pid(), *(process.pid for process in descendants())]
    before = sum(map(cpu_seconds, pids))
    time.sleep(seconds)
    return (sum(map(cpu_seconds, pids)) - before) / seconds * 100


def requests_a_second(seconds: float = 20) -> float:
    """Of all clients. The commands within a script are not counted."""
    client, count = redis.Redis.from_url(REDIS_URL, socket_timeout=None), 0
    with client.monitor() as monitor:
        threading.Timer(seconds, client.echo, ["over"]).start()
        while (seen := monitor.next_command())["command"] != "ECHO over":
            count += seen["client_type"] != "lua"
    return count / seconds


@contextmanager
def stream(contender: Contender, rate: float, job: str, *arguments: object) -> Iterator[Sent]:
    """Send `rate` jobs a second, whether or not anyone takes them, while the block runs."""
    sent: Sent = {}
    over = threading.Event()

    def produce() -> None:
        began = time.monotonic()
        while not over.wait(began + len(sent) / rate - time.monotonic()):
            (number,) = ledger.issue(1)
            sent[number] = time.monotonic()
            contender.send(job, [(number, *arguments)])

    with ThreadPoolExecutor(1) as executor:
        producer = executor.submit(produce)
        try:
            yield sent
        finally:
            over.set()
        producer.result()


def longest_pause(sent: Sent) -> float:
    """The most milliseconds in which a job was waiting and none started."""
    starts = sorted((ledger.started[n], at) for n, at in sent.items() if ledger.started[n])
    longest, previous = 0.0, 0.0
    for start, enqueued in starts:
        longest = max(longest, start - max(previous, enqueued))
        previous = start
    return longest * 1000
