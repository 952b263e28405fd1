"""No script handles more than a few pages of jobs, however many large ones there are."""

import contextlib
import json
import os
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from native.rig import (
    await_calm,
    await_failures,
    await_heartbeats,
    held,
    job,
    push_all,
    worker_ids,
)

from jobpool.queue.claims import WORKERS_PER_HEARTBEAT
from support import until

COUNT, SIZE = 24, 300_000
MOST_JOBS = 8  # a page of outcomes and one of claims
APP = """
    import asyncio

    @app.job(retries=1)
    async def bulky(number, ending, text):
        record("start", number)
        while not is_open("all"):
            await asyncio.sleep(0.01)
        if ending == "fails":
            raise jobpool.Retry(3600)
"""
READ_ONE = re.compile(rb'"(LINDEX|LRANGE|HGET|HRANDFIELD)" "resque:(queue|jobpool:held):')
READ_MANY = re.compile(rb'"LRANGE" "resque:queue:\w+" (?!"0" "0")|"(HGETALL|HVALS)" "[^"]*held:')


@contextlib.contextmanager
def requests(site):
    """Collects each request that Redis gets, as its line and those of its script's commands."""

    def collect(lines):
        for line in lines:
            if b'"ECHO" "enough"' in line:
                return
            if b" lua] " not in line[:40]:
                seen.append([])
            seen[-1].append(line)

    seen = []
    with socket.create_connection(("127.0.0.1", site.server.port)) as monitor:
        monitor.sendall(b"MONITOR\r\n")
        with monitor.makefile("rb") as lines, ThreadPoolExecutor(1) as thread:
            lines.readline()
            collecting = thread.submit(collect, lines)
            try:
                yield seen
            finally:
                site.redis.echo("enough")
                collecting.result()


def assert_bounded(seen):
    assert any(READ_ONE.search(line[:200]) for request in seen for line in request)
    for request in seen:
        heads = [line[:200] for line in request]
        assert not any(map(READ_MANY.search, heads))
        assert sum(1 for head in heads if READ_ONE.search(head)) <= MOST_JOBS + 1
        assert len(request[0]) < MOST_JOBS * SIZE
        assert sum(map(len, request[1:])) < MOST_JOBS * SIZE


def fill(site, ending="succeeds", **more):
    site.config("default: 1\nsettings: {concurrency: 100, shutdown_timeout: 0}")
    site.app(APP)
    push_all(site, [job("bulky", n, ending, "x" * SIZE, **more) for n in range(COUNT)])


@pytest.mark.matrix
@pytest.mark.parametrize("tries", [0, 1])
def test_claims_retries_and_failures_go_in_pages(site, tries):
    fill(site, "fails", jobpool={"tries": tries})
    with requests(site) as seen:
        site.start()
        site.await_event("start", count=COUNT)
        site.open("all")
        await_calm(site)
    assert_bounded(seen)
    assert site.redis.zcard("resque:jobpool:delayed") == COUNT * (1 - tries)
    assert len(await_failures(site, COUNT * tries)) == COUNT * tries


@pytest.mark.matrix
@pytest.mark.parametrize("by", ["worker", "housekeeper"])
def test_jobs_go_back_in_pages_and_in_order(site, by):
    fill(site)
    pool = site.start()
    worker = site.await_event("start", count=COUNT)["pid"]
    pool.signal(signal.SIGUSR2)
    with requests(site) as seen:
        os.kill(*((pool.pid, signal.SIGTERM) if by == "worker" else (worker, signal.SIGKILL)))
        until(lambda: site.redis.llen("resque:queue:default") == COUNT)
    assert_bounded(seen)
    assert [waiting["args"][0] for waiting in site.waiting()] == list(range(COUNT))
    assert not held(site)


def test_the_working_on_record_of_a_large_job_has_its_name_and_size(site):
    fill(site)
    site.start()
    site.await_event("start", count=COUNT)
    [name] = worker_ids(site)
    shown = json.loads(site.redis.get(f"resque:worker:{name}"))["payload"]
    assert shown["class"] == "jobs.bulky"
    assert re.fullmatch(r"\(300\d{3} bytes\)", *shown["args"])


def test_a_heartbeat_covers_a_few_workers_in_each_script(site):
    count = WORKERS_PER_HEARTBEAT + 2
    site.config(f"default: {count}\nsettings: {{recover_after: 1s}}")
    site.start()
    with requests(site) as seen:
        await_heartbeats(site, 6)
    names = [name.encode() for name in worker_ids(site)]
    assert max(sum(name in sent for name in names) for sent, *_ in seen) == WORKERS_PER_HEARTBEAT
    assert site.redis.zcard("resque:jobpool:beats") == count
