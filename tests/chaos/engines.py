"""What each engine keeps in Redis, as its documentation describes it."""

import base64
import json
import re
from typing import NamedTuple

import rq

from chaos.journal import firing_number
from chaos.plan import GROUPS, POOLS

WORKER_DIED, HORSE_DIED, WORKER_LOST = "WorkerDied", "the work horse died", "WorkerLostError"


# One script, so that no job is missed on its way from one key to another.
_PENDING = """
local function count(pattern) return #redis.call('KEYS', pattern) end
local ours = ARGV[1] .. ':jobpool:'
local found = count(ours .. 'held:*') + count(ours .. 'delayed') + count(ours .. 'parked:*')
for i = 2, #ARGV do found = found + count(ARGV[i]) end
return found
"""


class Failure(NamedTuple):
    number: int
    exception: str
    worker_pid: int | None = None  # where the record names it
    attempt: int = 1  # in Celery, where each is a message of its own


class Native:
    lasting_keys = (
        r"resque:(queues|failed|stat:(processed|failed)|jobpool:(taken|steady|removed|parameters"
        r"|pools|pool_reports|deploys|stores|(job_)?history:.+|cron_(definitions|fired)))"
    )
    stores_every_outcome = False  # the host remembers a plain success for a worker that has left

    def backlog(self, redis):
        return sum(redis.llen(f"resque:queue:{queue}") for queue in _queues("native"))

    def is_at_rest(self, redis):
        """No job waits or is held, and no dead worker is listed."""
        workers = len(POOLS) * sum(group.count for group in _groups("native").values())
        pending = redis.eval(_PENDING, 0, "resque", "resque:queue:*")
        return redis.scard("resque:workers") == workers and not pending

    def failures(self, redis):
        for record in map(json.loads, redis.lrange("resque:failed", 0, -1)):
            job = record["payload"]
            number = job["args"][0] if job["args"] else firing_number(job["jobpool"]["at"])
            yield Failure(number, record["exception"], int(record["worker"].split(":")[1]))

    def held_ids(self, redis):
        return {id.decode() for id in redis.hkeys("resque:jobpool:unique")}

    def keys_of_failure(self, failure):
        return ()


class Rq:
    # RQ's list of workers is among them: it drops those of a lost host only after some minutes.
    lasting_keys = (
        r"rq:(queues|jobpool:(steady|parameters)|(failed|finished):\w+|clean_.+|worker.+)"
    )
    stores_every_outcome = True

    def backlog(self, redis):
        return sum(redis.llen(f"rq:queue:{queue}") for queue in _queues("rq"))

    def is_at_rest(self, redis):
        return not redis.exists("rq:jobpool:held", *(f"rq:queue:{name}" for name in _queues("rq")))

    def failures(self, redis):
        for queue in _queues("rq"):
            for id in redis.zrange(f"rq:failed:{queue}", 0, -1):
                job = rq.job.Job.fetch(id.decode(), redis)
                result = job.latest_result()
                yield Failure(job.args[0], _exception(result and result.exc_string))

    def job_id(self, number):
        return f"job-{number}"

    def keys_of_job(self, number):
        return f"rq:job:{self.job_id(number)}", f"rq:results:{self.job_id(number)}"

    def keys_of_failure(self, failure):
        return self.keys_of_job(failure.number)


class Celery:
    # Celery's control channel has bindings, which a killed process leaves, as a stock worker does.
    lasting_keys = (
        r"_kombu\.binding.+|celery-jobpool:(queues|failed|stat:(processed|failed)|jobpool:"
        r"(taken|steady|removed|parameters|pools|pool_reports|deploys|stores|(job_)?history:.+))"
    )
    stores_every_outcome = False

    def backlog(self, redis):
        return redis.llen("celery")

    def is_at_rest(self, redis):
        workers = len(POOLS) * sum(group.count for group in _groups("celery").values())
        pending = redis.eval(_PENDING, 0, "celery-jobpool", "celery", "celery.*")
        return redis.zcard("celery-jobpool:jobpool:beats") == workers and not pending

    def failures(self, redis):
        for record in map(json.loads, redis.lrange("celery-jobpool:failed", 0, -1)):
            headers = json.loads(base64.b64decode(record["raw_base64"]))["headers"]
            number = int(headers["id"].removeprefix("task-"))
            yield Failure(number, record["exception"], attempt=headers["retries"] + 1)

    def task_id(self, number):
        return f"task-{number}"

    def keys_of_failure(self, failure):
        return ()


NATIVE, RQ, CELERY = ENGINES = Native(), Rq(), Celery()


def _groups(engine):
    return {n: g for n, g in GROUPS.items() if g.settings.get("engine", "native") == engine}


def _queues(engine):
    return ",".join(_groups(engine)).split(",")


def _exception(text):
    """Returns the name of the exception that ends one of RQ's tracebacks."""
    last_line = (text or "no cause on record").strip().splitlines()[-1]
    if re.match("Work.horse terminated unexpectedly", last_line):
        return HORSE_DIED
    name = last_line.partition(":")[0].rpartition(".")[2]
    return WORKER_DIED if name == "WorkerLost" else name
