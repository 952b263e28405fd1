"""A starting Ruby worker prunes others. Our entries are held against its rules, without Ruby."""

import json
import signal
import socket
from datetime import datetime

import pytest

from support import until


@pytest.mark.matrix
@pytest.mark.parametrize("group", ["high,low", "*", "mail_*,!mail_bulk"])
def test_a_ruby_worker_would_neither_prune_ours_nor_choke_on_them(site, group):
    site.config(json.dumps({group: 2}))
    pool = site.start()
    ids = {id.decode() for id in site.redis.smembers("resque:workers")}
    beats = {id.decode(): at.decode() for id, at in heartbeats(site).items()}
    assert ids == beats.keys()
    assert {int(id.split(":")[1]) for id in ids} == pool.workers()
    assert len({id.split(":")[0] for id in ids}) == 1  # resque-web lists them under one host

    for id in ids:
        host, _, queues = id.split(":")
        assert host != socket.gethostname()  # or it would look for "resque" in the process's title
        assert queues == group.partition(",!")[0]  # it raises on an empty list
        age = site.redis.time()[0] - datetime.strptime(beats[id], "%Y-%m-%dT%H:%M:%S%z").timestamp()
        assert 0 <= age < 300


def test_the_heartbeat_goes_on_during_a_job_and_the_records_are_ruby_s(site):
    site.start()
    site.push("fail", "on purpose")
    site.hold("long")
    [(id, first)] = heartbeats(site).items()
    until(lambda: heartbeats(site)[id] > first)

    working = json.loads(site.redis.get(b"resque:worker:" + id))
    assert working["payload"] == {"class": "jobs.hold", "args": ["long"]}
    assert abs(working_since(working) - site.await_event("start")["at"]) < 30
    [failure] = site.failures()
    fields = ["failed_at", "payload", "exception", "error", "backtrace", "worker", "queue"]
    assert list(failure) == fields
    assert failure["worker"] == id.decode()
    assert datetime.strptime(failure["failed_at"], "%Y/%m/%d %H:%M:%S UTC")
    assert failure["backtrace"][0].endswith("in fail")


def test_we_leave_a_ruby_worker_alone_however_old_its_heartbeat(site):
    ruby = f"{socket.gethostname()}:1:default"
    site.redis.sadd("resque:workers", ruby)
    site.redis.hset("resque:workers:heartbeat", ruby, "2001-01-01T00:00:00+00:00")
    site.redis.set(f"resque:worker:{ruby}", "{}")
    site.redis.zadd("resque:jobpool:beats", {"gone-0:1:default": 0})
    site.config("{default: 1, settings: {recover_after: 1s}}")
    pool = site.start()
    until(lambda: site.redis.zscore("resque:jobpool:beats", "gone-0:1:default") is None)
    pool.signal(signal.SIGQUIT)
    pool.wait()
    assert site.redis.smembers("resque:workers") == set(heartbeats(site)) == {ruby.encode()}
    assert site.redis.exists(f"resque:worker:{ruby}")


def heartbeats(site):
    return site.redis.hgetall("resque:workers:heartbeat")


def working_since(record):
    return datetime.strptime(record["run_at"], "%Y-%m-%dT%H:%M:%S%z").timestamp()
