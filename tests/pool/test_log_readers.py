"""Standard output is a pipe or a socket, whose reader is slow or has stopped."""

import json
import os
import re
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import until

FAILURES = 1500  # their lines outgrow the kernel's buffer and a worker's backlog


@pytest.fixture(params=["pipe", "socket"])
def channel(request):
    ends = os.pipe() if request.param == "pipe" else [s.detach() for s in socket.socketpair()]
    with open(ends[0], "rb", buffering=0) as reader, open(ends[1], "wb") as writer:
        yield reader, writer


def fail_loudly(site):
    job = json.dumps({"class": "jobs.fail", "args": ["x" * 300]})
    site.redis.rpush("resque:queue:default", *[job] * FAILURES)


def status(site):
    return json.loads(site.run("status", "--json").stdout)


@pytest.mark.full
def test_lines_that_nobody_reads_are_dropped_and_counted(site, channel):
    reader, writer = channel
    pool = site.start(stdout=writer, stderr=writer)
    fail_loudly(site)
    until(lambda: site.redis.llen("resque:failed") == FAILURES)
    assert os.get_blocking(writer.fileno())
    seen = status(site)
    assert seen["log_dropped"] > 0
    assert f"{seen['log_dropped']:,} log line(s)" in seen["notes"][-1]

    writer.close()
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(reader.read)
        until(lambda: len(status(site)["notes"]) == 1)
        site.run("stop")
        log = reading.result(30).decode()
    dropped = sum(map(int, re.findall(r"(\d+) log line\(s\) could not be written", log)))
    assert dropped == seen["log_dropped"]
    assert dropped + log.count("raised ValueError") == FAILURES
    assert pool.wait() == 0


@pytest.mark.matrix
def test_supervision_goes_on_while_nobody_reads(site, channel):
    _, writer = channel
    site.app("""
        @app.after_spawn
        def leave_something_to_flush(worker):
            print("spawned", end="")

        @app.job
        def flood():
            record("flooding")
            while True:
                os.write(1, bytes(1 << 20))
    """)
    site.config("default: 1\nloud: 1\nsettings: {shutdown_timeout: 0.2}")
    pool = site.start(stdout=writer, stderr=writer, env={"PYTHONUNBUFFERED": ""})
    site.push("flood", queue="loud")
    site.await_event("flooding")

    os.kill(site.hold("gate"), signal.SIGKILL)
    site.await_event("start", "gate", count=2)
    site.run("reload")
    pool.signal(signal.SIGTERM)
    assert pool.wait() == 0
    assert [len(site.waiting(queue)) for queue in ("default", "loud")] == [1, 1]


@pytest.mark.matrix
def test_a_slow_reader_loses_nothing(site, channel):
    reader, writer = channel
    fail_loudly(site)
    pool = site.spawn("--burst", stdout=writer)
    writer.close()
    log = b""
    while chunk := reader.read(4096):
        log += chunk
        time.sleep(0.01)
    assert log.count(b"raised ValueError") == FAILURES
    assert log.endswith(b"the manager has ended\n")
    assert pool.wait() == 0
