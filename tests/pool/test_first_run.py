"""A new user's first hour, from the command line."""

import re
import signal

from support import Pool, until

POOL_YML = """
    foo: 1
    bar: 2
    "foo,bar,baz": 1
    production:
      "foo,bar,baz": 4
"""


def test_a_daemon_runs_jobs_respawns_rescales_and_leaves_nothing(site):
    site.config(POOL_YML)
    site.run("--daemon", "--config", "pool.yml", "-E", "production", "--redis", site.server.url)
    pool = Pool(site.pid("tmp/pids/jobpool.pid"))
    workers = pool.workers()
    assert len(workers) == 7

    site.redis.rpush("resque:queue:baz", '{"class": "jobs.note", "args": ["bare"]}')
    assert site.await_event("note", "bare")["pid"] in workers

    victim = min(workers)
    Pool(victim).signal(signal.SIGKILL)
    workers = pool.await_workers(7, "Waiting", other_than={victim})

    site.config("foo: 2")
    pool.signal(signal.SIGHUP)
    pool.await_workers(2, "Waiting for foo", other_than=workers)

    site.hold("last", queue="foo")
    pool.signal(signal.SIGQUIT)
    pool.await_workers(1, "Processing foo")
    site.open("last")
    pool.wait()
    assert site.values("end") == ["last"]
    until(lambda: not site.processes())
    assert not list(site.path.glob("tmp/pids/*"))
    assert not list(site.path.glob("state/jobpool/*"))
    left = {key.decode().removeprefix("resque:") for key in site.redis.scan_iter()}
    history = {key for key in left if re.fullmatch(r"jobpool:(deploys|(job_)?history:\d+)", key)}
    own = {"jobpool:taken", "jobpool:steady", "jobpool:parameters"}
    assert left - history == {"queues", "stat:processed", *own}
