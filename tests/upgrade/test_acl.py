"""The ACL in 0.1.0's manual keeps serving 0.1.0's features."""

import json
import signal

import redis

from support import Pool, until

# Users have this on their servers, so it must never change.
ACL_OF_0_1_0 = """
    jobpool on >secret ~resque:* -@all
    +select +info +time +eval +evalsha +scan +type +exists +del +pexpire +get +set +incrby
    +blmove +lindex +llen +lpop +lpos +lpush +lrange +lrem +lset +ltrim +rpush
    +hdel +hget +hgetall +hincrby +hkeys +hmget +hrandfield +hscan +hset +hsetnx +hvals
    +sadd +scard +smembers +srem +zadd +zcard +zrange +zrangebyscore +zrem +zscore
"""


def test_it_serves_the_current_code(site):
    admin = site.redis
    admin.execute_command("ACL", "SETUSER", *ACL_OF_0_1_0.split())
    site.redis = redis.Redis("127.0.0.1", site.server.port, db=3, protocol=2)
    site.env["REDIS_URL"] = f"redis://jobpool:secret@127.0.0.1:{site.server.port}/3"
    site.config("{'*': 1, settings: {keep_failed: 1h}}")
    site.redis.rpush("resque:failed", '{"failed_at": "2001/01/01 00:00:00 UTC"}')
    site.redis.hset("resque:jobpool:unique", "orphan", "run\0default\0001")
    item = {"class": "jobs.note", "args": ["another client's"], "queue": "default"}
    site.redis.rpush("resque:delayed:100", json.dumps(item))
    site.redis.zadd("resque:delayed_queue_schedule", {"100": 100})
    site.start(env={"CRON": "* * * * * *"})

    site.python("""
        jobs.flaky.enqueue(0)
        jobs.note.options(id="far", delay=3600).enqueue(0)
        jobs.work.enqueue_many([("a",), ("b",)], id=str)
        assert jobs.note.options(id="once", delay=0.05).enqueue(1).result(timeout=30) == [1, None]
    """)
    Pool(site.hold("killed")).signal(signal.SIGKILL)
    site.await_event("start", "killed", count=2)
    site.open("killed")
    site.await_event("tick")
    site.await_event("note", "another client's")
    until(lambda: [failure.get("exception") for failure in site.failures()] == ["Retry"])
    until(lambda: not site.redis.hexists("resque:jobpool:unique", "orphan"))
    for command in ("status", "health", "failed retry --all --to spare", "failed clear -y", "stop"):
        site.run(*command.split())

    denied = {entry["object"] for entry in admin.acl_log()}
    assert denied <= {"client", "client|setinfo"}  # redis-py's greeting, which it can do without
