"""RQ's and custom loops' jobs in the fleet. tests/celery_engine has Celery's."""

import json
import os
import time
from datetime import timedelta

import pytest
import redis
import rq

from jobpool.fleet import Changed, Filter, Fleet
from jobpool.queue.client import Client
from jobpool.queue.locations import Location
from support import until

RQ_POOL = "low,default: 1\nsettings: {engine: rq, app: jobs%s}"
LOOP = """
    def loop(worker):
        while worker.proceed():
            record("turn", [queue for queue in worker.queues if not worker.is_paused(queue)])
            worker.wait(0.05)
"""


class Trap:
    """Makes a folder if it is ever unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def listed(site, *command, **options):
    return json.loads(site.run(*command, "--json", **options).stdout)


def test_rqs_queues_pause_and_its_failures_are_grouped_and_retried(site, fleet):
    site.config(RQ_POOL % "")
    default, low = (rq.Queue(name, connection=site.redis) for name in ("default", "low"))
    fleet.pause("low")  # before any pool has named RQ's store
    low.enqueue("jobs.record", "note", "held")
    failing = [default.enqueue("builtins.int", f"x{n}") for n in range(2)]
    site.start()
    until(lambda: fleet.counts().failed == 2)

    [group] = fleet.failure_groups().items
    assert (group.engine, group.job, group.exception) == ("rq", "builtins.int", "ValueError")
    assert "Traceback" in fleet.job(failing[0].id).traceback and "'x" in group.error
    assert [(q.name, q.waiting, q.paused) for q in fleet.queues()] == [
        *(("default", 0, False), ("low", 1, True))
    ]
    assert fleet.retry([group.ref], to="low") == Changed(done=2)
    assert low.job_ids[1:] and failing[0].get_status() == "queued" and not site.events()
    fleet.resume("low")
    site.await_event("note", "held")
    until(lambda: len(low.failed_job_registry) == 2)
    assert fleet.delete([row.ref for row in fleet.all_jobs("failed")]) == Changed(done=2)
    assert not site.redis.exists(failing[0].key)


def test_rqs_jobs_are_listed_and_changed_and_never_unpickled(server, tmp_path):
    fleet = Fleet(server.url, "resque", stores=[Location("rq", "rq")])
    queue, trap = rq.Queue(connection=server.client), tmp_path / "unpickled"
    jobs = [queue.enqueue("jobs.note", f"n{n}.", Trap(trap)) for n in range(120)]
    later = [queue.enqueue_in(timedelta(hours=1), "jobs.later", Trap(trap)) for _ in range(3)]

    first = fleet.jobs("waiting", limit=100)
    server.client.lpop(queue.key, 5)  # as workers would
    rest = fleet.jobs("waiting", cursor=first.cursor).items
    assert [row.id for row in first.items + rest] == [job.id for job in jobs]
    [row] = fleet.all_jobs(None, Filter(grep="n7."))
    assert fleet.job(ref=row.ref).job.description.startswith("jobs.note('n7.'")

    assert fleet.cancel([row.ref for row in rest]) == Changed(done=20)
    assert fleet.cancel_job(jobs[50].id) == fleet.cancel_job(later[0].id) == Changed(done=1)
    assert len(queue.canceled_job_registry) == len(list(fleet.all_jobs("cancelled"))) == 22
    [counted] = fleet.queues()
    assert fleet.run_now([row.ref for row in fleet.all_jobs("scheduled")]) == Changed(done=2)
    assert fleet.clear_queue(counted.ref) == Changed(done=94)
    assert sorted(queue.job_ids) == sorted(job.id for job in later[1:])
    assert not trap.exists()


@pytest.mark.full
def test_rq_on_another_server_is_paused_and_named_without_its_password(site, new_server, fleet):
    other = new_server(password="hunter2").start()
    url = other.url.replace("//", "//:hunter2@")
    site.config(RQ_POOL % f", rq: {{url: '{url}'}}")
    site.start()
    [problem] = until(fleet.problems)
    assert "the jobs of rq are out of reach" in problem
    assert b"hunter2" not in b"".join(site.redis.hkeys("resque:jobpool:stores"))

    fleet.pause()
    until(lambda: "pause --everywhere" in site.run("status").stdout)
    queue = rq.Queue(connection=other.client)
    job = queue.enqueue("time.sleep", 600)
    assert site.run("health").stdout == "ok\n"
    assert [row["state"] for row in listed(site, "jobs", "list")] == ["waiting"]
    assert Fleet(site.server.url, "resque", store_urls=[url]).counts().waiting == 1

    site.run("resume", "--everywhere")
    until(lambda: job.get_status() == "started")
    site.run("jobs", "cancel", job.id)
    until(lambda: job.get_status() == "stopped")
    assert job.id in site.run("failed", "list").stdout


@pytest.mark.full
def test_a_pool_that_names_only_rqs_server_is_found_there_and_its_workers_rest(site):
    site.config(RQ_POOL % f", rq: {{url: '{site.env.pop('REDIS_URL')}'}}")
    site.run("pause", "--queue", "low")
    rq.Queue("low", connection=site.redis).enqueue("jobs.record", "note")
    pool = site.start()
    assert until(lambda: listed(site, "pools"))[0]["pid"] == pool.pid
    site.redis.config_resetstat()
    time.sleep(2)
    assert site.redis.info("commandstats")["cmdstat_evalsha"]["calls"] < 40 and not site.events()
    site.run("resume", "--queue", "low")
    site.await_event("note")


@pytest.mark.full
def test_a_custom_loop_hears_of_pauses(site, fleet):
    site.app(LOOP)
    site.config("a,b: 1\nsettings: {engine: 'jobs:loop'}")
    fleet.pause()
    site.start()
    until(lambda: "pause --everywhere" in site.run("status").stdout)
    assert not site.events()
    fleet.pause("a")
    fleet.resume()
    assert site.await_event("turn")["value"] == ["b"]
    fleet.resume("a")
    site.await_event("turn", ["a", "b"])


def test_a_store_on_the_fleets_own_server_is_found_by_whichever_name_that_has(server):
    pools_home = Client("redis://:secret@db.internal/0", "resque")
    location = Location.of(pools_home, "rq", Client("redis://:secret@db.internal:6379/3", "rq"))
    rq.Queue(connection=redis.Redis.from_url(f"{server.url[:-1]}3")).enqueue("jobs.note")
    assert Fleet(server.url, "resque", stores=[location]).counts().waiting == 1

    elsewhere = Client("redis+sentinel://me:secret@a,b/main/1?sentinel_password=secret", "rq")
    assert Location.of(pools_home, "rq", elsewhere).url == "redis+sentinel://me@a,b/main/1"


@pytest.mark.full
def test_a_heartbeat_that_keeps_failing_is_not_said_to_work_again(site):
    site.config(RQ_POOL % "")
    site.start()
    site.redis.execute_command("ACL", "SETUSER", "default", "-evalsha", "-eval")
    site.await_log("the rq engine is held up")
    time.sleep(1.5)
    assert "the rq engine works again" not in site.log()
    site.redis.execute_command("ACL", "SETUSER", "default", "+@all")
    site.await_log("the rq engine works again")


@pytest.mark.full
def test_a_pool_is_shown_whose_app_speaks_resp3_as_django_rq_does(site, fleet):
    site.write("own.py", f"REDIS_URL = '{site.server.url}?protocol=3'")
    site.config(RQ_POOL % ", rq: {config: own}")
    fleet.pause("low")
    site.start()
    until(lambda: "pause --queue low" in site.run("status").stdout, timeout=15)
    until(lambda: [queue.engine for queue in fleet.queues()] == ["rq", "rq"])
