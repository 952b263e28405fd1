"""All that 0.1.0 can store is opened by the current code."""

import json
import os
import signal
import textwrap

import pytest

from support import until

CONFIG = """
    default: 1
    legacy: 1
    cron: 1
    idle: {idle}
    settings:
      redis: {redis}
      groups:
        legacy: {{engine: rq}}
"""
PRELUDE = """
import json, time, jobs, jobpool, rq
from jobpool.engines.rq import connection
jobs.record("producer")
redis = connection()
legacy = rq.Queue("legacy", connection=redis)
"""
YEARLY = "0 0 1 1 *"
UNREADABLE = b"\xff{"


def produce(site, release, code):
    """Run code as a producer of that release. Returns what it prints, as JSON."""
    done = site.run("-c", PRELUDE + textwrap.dedent(code), program=release.python)
    assert release.ran(site.events("producer")[-1])
    return json.loads(done.stdout or "null")


def store_everything(site, old, pool):
    """Returns the handles' runs, once every process of the pool has been killed."""
    runs = produce(site, old, f"""
        done = jobs.note.enqueue("done", more={{"é": [1.5]}})
        failed = jobs.mendable.enqueue("failed")
        redis.rpush("resque:queue:default", {UNREADABLE!r})
        done.result(30)
        while redis.llen("resque:failed") < 2 or not redis.exists("resque:jobpool:cron"):
            time.sleep(0.01)
        rq_done = legacy.enqueue(jobs.plain_note, "rq done")
        legacy.enqueue(jobs.plain_hold, "rq held")
        legacy.enqueue(jobs.plain_note, "rq waiting")
        while not (jobs.SITE / "events.jsonl").read_text().count("rq held"):
            time.sleep(0.01)
        print(json.dumps(dict(done=done.run, failed=failed.run, rq_done=rq_done.id)))
    """)  # fmt: skip
    os.kill(pool.housekeeper(), signal.SIGSTOP)  # it would release delayed jobs, and fire cron
    pool.signal(signal.SIGSTOP)  # or it would replace the housekeeper
    runs |= produce(site, old, """
        [schedule] = redis.hkeys("resque:jobpool:cron")
        redis.hincrby("resque:jobpool:cron", schedule, -370 * 86400 * 10**6)  # a tick is missed
        idle = jobs.note.options(queue="idle")
        idle.options(delay=3600, id="far").enqueue("far")
        idle.options(delay=0.1).enqueue("delayed")
        jobs.flaky.enqueue(0.1)
        jobs.hold.options(id="held").enqueue("held")
        waiting = idle.enqueue("waiting", more=12345678901234567890123)
        idle.options(id="unique").enqueue("unique")
        print(json.dumps(dict(waiting=waiting.run)))
    """)  # fmt: skip
    site.await_event("start", "held")
    site.close()
    assert len(site.events("try")) == 1 and not site.events("tick")
    assert all(map(old.ran, site.events()))
    return runs


@pytest.mark.parametrize("server_kind", ["plain", "embedded"])
def test_every_kind_of_data(site, old, new, server_kind):
    url = site.server.url if server_kind == "plain" else "embedded"
    site.config(CONFIG.format(idle=0, redis=url))
    pool = site.start(program=old.jobpool, env={"CRON": YEARLY})
    runs = store_everything(site, old, pool)
    before = len(site.events())

    site.config(CONFIG.format(idle=1, redis=url))
    site.start(program=new.jobpool, env={"CRON": YEARLY})
    site.await_event("start", "held", count=2)
    site.await_event("start", "rq held", count=2)
    site.await_event("tick")
    listed = json.loads(site.run("failed", "list", "--json", program=new.jobpool).stdout)
    assert [row["exception"] for row in listed["failures"][-2:]] == ["BadPayload", "ValueError"]
    found = produce(site, new, f"""
        runs = {runs!r}
        try:
            jobs.mendable.handle(runs["failed"]).result(0)
        except jobpool.JobFailed as failure:
            error = failure.error
        print(json.dumps(dict(
            done=jobs.note.handle(runs["done"]).result(0),
            waiting=jobs.note.handle(runs["waiting"]).result(30),
            failed=error,
            rq_done=legacy.fetch_job(runs["rq_done"]).return_value(),
            ids_free=[jobs.note.options(id=id).enqueue(id).enqueued for id in ("held", "far")],
        )))
    """)  # fmt: skip
    assert found == {
        "done": ["done", {"é": [1.5]}],
        "waiting": ["waiting", 12345678901234567890123],
        "failed": "failed",
        "rq_done": "rq done",
        "ids_free": [False, False],
    }

    site.open("held", "rq held", "mended")
    site.run("failed", "retry", "--job", "jobs.mendable", program=new.jobpool)
    site.run("failed", "retry", "--exception", "BadPayload", "--to", "spare", program=new.jobpool)
    notes = ["done", "rq done", "rq waiting", "delayed", "waiting", "unique", "failed"]
    until(lambda: set(site.values("note")) >= set(notes))
    left = produce(site, new, """
        while not redis.llen("resque:failed") or redis.hlen("resque:jobpool:unique") > 1:
            time.sleep(0.01)
        print(json.dumps(dict(
            failed=[json.loads(each)["exception"] for each in redis.lrange("resque:failed", 0, -1)],
            unreadable=[each.hex() for each in redis.lrange("resque:queue:spare", 0, -1)],
            delayed=redis.zcard("resque:jobpool:delayed"),
            ids=[id.decode() for id in redis.hkeys("resque:jobpool:unique")],
        )))
    """)  # fmt: skip
    site.run("stop", program=new.jobpool)
    assert left == {
        "failed": ["Retry"],
        "unreadable": [UNREADABLE.hex()],
        "delayed": 1,
        "ids": ["far"],
    }
    assert sorted(site.values("note")) == sorted(notes)
    assert sorted(site.values("end")) == ["held", "rq held"]
    assert (len(site.events("try")), len(site.events("tick"))) == (2, 1)
    assert all(map(new.ran, site.events()[before:]))
