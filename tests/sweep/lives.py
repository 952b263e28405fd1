"""For each engine: ways for a job to live, and all the places where it could end up.

A life enqueues, and returns for each job the runs it should have and the place it should end in.
"""

import contextlib
import json
from collections import ChainMap
from datetime import timedelta
from typing import NamedTuple

import celery
import rq

import jobpool
from support import until

# The same jobs serve every engine. Each run leaves a line, by which it also knows its number.
JOBS = """
    import signal

    @app.job(name="step", retries=1, keep_result=600)
    def step(name, *acts):
        with (SITE / f"runs-{name}").open("a") as runs:
            act = acts[min(runs.tell(), len(acts) - 1)]
            runs.write(".")
        while (SITE / "linger").exists():
            time.sleep(0.005)
        if act.startswith("redis:"):  # has itself replaced there, past the proxy, and asks to retry
            direct = jobpool.App(act, "resque", keep_result=600).job(name="step")(print)
            while act != "retry":
                try:
                    direct.options(id=name, replace=True).enqueue(f"{name}-b", "return")
                    act = "retry"
                except jobpool.RedisUnavailable:  # the server itself is full or read-only
                    time.sleep(0.01)
        if act == "wait":  # to be cancelled
            time.sleep(60)
        if act == "follow":
            assert (SITE / f"runs-{name.removesuffix('-b')}").exists()
        if act == "resume":
            assert jobpool.current_job().cursor == name
        if act in ("checkpoint", "resume"):
            jobpool.current_job().checkpoint(name)
            act = "die" if act == "checkpoint" else "return"
        if act == "retry":
            raise jobpool.Retry(delay=0.01)
        if act == "die":
            rq_job = __import__("rq").get_current_job()
            worker = int(rq_job.worker_name[16:24], 16) if rq_job else os.getpid()
            os.kill(worker, signal.SIGKILL)
            time.sleep(60)
        if act == "raise":
            raise ValueError(name)
        return name

    @app.job(name="async step")
    async def async_step(name, *acts):
        step(name, *acts)

    def rq_step(name, *acts):
        return step(name, *acts)
"""

# Only for the lives that use it, since the workers of an app with limits send other requests.
LIMITED_JOB = """
    @app.job(name="limited step", limit=jobpool.Limit("one", rate="1/20ms", running=1))
    def limited_step(name, *acts):
        if acts[0] == "hold" and not (SITE / f"runs-{name}").exists():
            step(name, "return")
            raise jobpool.Snooze(0.02, hold_limit=True)
        step(name, *acts)
"""

CELERY_APP = """
    import celery

    tasks = celery.Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
    tasks.conf.update(task_default_queue="default", task_ignore_result=True)

    def celery_step(name, *acts):
        step(name, *acts)

    for name, options in {
        "early": {},
        "late": {"acks_late": True, "reject_on_worker_lost": True},
        "rated": {"rate_limit": "50/s"},
        "with errors stored": {"store_errors_even_if_ignored": True},
    }.items():
        tasks.task(celery_step, name=name, **options)
"""

# One script, so that no task is missed on its way from one key to another.
CELERY_PLACES = """
local found, ours = {}, 'celery-jobpool:'
local function look(place, pattern, command, ...)
  for _, key in ipairs(redis.call('KEYS', pattern)) do
    for _, task in ipairs(redis.call(command, key, ...)) do
      if string.find(task, ARGV[1], 1, true) then found[#found + 1] = place end
    end
  end
end
look('waiting', 'default*', 'LRANGE', 0, -1)
look('held', ours .. 'jobpool:held:*', 'HVALS')
look('delayed', ours .. 'jobpool:delayed', 'ZRANGE', 0, -1)
look('parked', ours .. 'jobpool:parked:*', 'LRANGE', 0, -1)
look('failed', ours .. 'failed', 'LRANGE', 0, -1)
return found
"""


class Expected(NamedTuple):
    runs: int
    places: list[str]
    certain: bool = True  # an enqueue that raised may or may not have arrived


SUCCEEDED = Expected(1, ["result", "succeeded after 1"])


def _insisting(request):
    """For one that is safe to repeat, or that can only be refused as it goes past the proxy."""

    def answer():
        with contextlib.suppress(jobpool.RedisUnavailable):
            return [request()]

    return until(answer)[0]


class Native:
    settings = "concurrency: 2"
    spares_enqueues = False

    def __init__(self, site):
        self.site, self.app = site, jobpool.App(site.server.url, "resque")
        self._kept = self.app.job(name="step", keep_result=600)(lambda name, *acts: None)
        self._plain = jobpool.App(site.server.url, "resque").named("step")
        self._direct = jobpool.App(site.server.server.url, "resque", keep_result=600)  # no proxy
        self._direct_job = self._direct.job(name="step")(lambda name, *acts: None)
        limit = jobpool.Limit("one", running=1)
        producer = jobpool.App(site.server.url, "resque")
        self._limited = producer.job(name="limited step", limit=limit)(lambda name, *acts: None)
        self._batches = {}  # by the name of their one member

    def plain(self, name):
        return self._enqueue(self._plain, name, ["return"], Expected(1, []))

    def result_and_id(self, name):
        return self._enqueue(self._kept.options(id=name), name, ["return"], SUCCEEDED)

    def recorded_through_a_retry(self, name):
        expected = Expected(2, ["failed", "result", "failed after 2"])
        return self._enqueue(self._kept, name, ["retry", "raise"], expected)

    def replaced_while_running(self, name):
        job, acts = self._kept.options(id=name, replace=True), [self.site.server.server.url]
        first = self._enqueue(job, name, acts, Expected(1, ["cancelled after 1"]))
        replacement = SUCCEEDED._replace(certain=first[name].certain)
        return first | {f"{name}-b": replacement}

    def delayed(self, name):
        return self._enqueue(self._plain.options(delay=0.01), name, ["return"], Expected(1, []))

    def retried_and_failed(self, name):
        job = self._plain.options(id=name)
        return self._enqueue(job, name, ["retry", "raise"], Expected(2, ["failed"]))

    def killed(self, name):
        expected = Expected(2, ["result", "succeeded after 2"])
        return self._enqueue(self._kept, name, ["die", "return"], expected)

    def asynchronous(self, name):
        return self._enqueue(self.app.named("async step"), name, ["return"], Expected(1, []))

    def prefetched(self, name):
        jobs = {f"{name}-{number}": Expected(1, []) for number in range(12)}
        try:
            self._plain.enqueue_many((each, "return") for each in jobs)
        except jobpool.RedisUnavailable:
            return dict.fromkeys(jobs, Expected(1, [], certain=False))
        return jobs

    def limited(self, name):
        return self._two_limited(self._limited, name, ["return"], 1)

    def limited_at_the_claim(self, name):
        return self._two_limited(self.app.named("limited step"), name, ["return"], 1)

    def limited_and_held(self, name):
        return self._two_limited(self._limited, name, ["hold", "return"], 2)

    def limited_and_killed(self, name):
        return self._two_limited(self._limited, name, ["die", "return"], 2)

    def checkpointed_and_killed(self, name):
        expected = Expected(2, ["result", "succeeded after 2"])
        return self._enqueue(self._kept, name, ["checkpoint", "resume"], expected)

    def batched(self, name):
        member, closing = Expected(1, ["1 succeeded"], certain=False), Expected(0, [])
        with contextlib.suppress(jobpool.RedisUnavailable), self.app.batch() as batch:
            self._batches[name] = batch.id
            self._plain.options(after=batch.succeeded).enqueue(f"{name}-b", "follow")
            self._plain.options(batch=batch).enqueue(name, "return")
            member, closing = member._replace(certain=True), Expected(1, [], certain=False)
        if member.certain and self._batch(name).state != "open":
            closing = Expected(1, [])
        return {name: member, f"{name}-b": closing}

    def cancelled_as_a_batch(self, name):
        job = self._direct_job.options(id=name, delay=600)

        def enqueue():
            with self._direct.batch() as batch:
                job.options(batch=batch).enqueue(name, "return")
                self._direct_job.options(after=batch.ended).enqueue(f"{name}-b", "return")
            return batch.id

        self._batches[name] = _insisting(enqueue)
        _insisting(lambda: self.app.batch(self._batches[name]).cancel())
        expected = Expected(0, ["cancelled after 0", "1 cancelled"])
        return {name: expected, f"{name}-b": SUCCEEDED}

    def cancelled_while_delayed(self, name):
        handle = _insisting(lambda: self._direct_job.options(delay=600).enqueue(name, "return"))
        _insisting(lambda: self.app.find(handle.run).cancel())
        return {name: Expected(0, ["cancelled after 0"])} | self._companion(name)

    def cancelled_while_running(self, name):
        _insisting(lambda: self._direct_job.options(id=name).enqueue(name, "wait"))
        runs = self.site.path / f"runs-{name}"
        until(lambda: runs.exists() and runs.stat().st_size)
        _insisting(lambda: self.app.find(name).cancel())
        return {name: Expected(1, ["cancelled after 1"])}

    def places(self, name):
        redis, mark = self.site.redis, json.dumps(name).encode()
        held = [job for key in redis.keys("resque:jobpool:held:*") for job in redis.hvals(key)]
        cursors = redis.keys("resque:jobpool:checkpoints:*")
        lanes = redis.keys("resque:jobpool:parked:*")
        found = {
            "held": held,
            "parked": [job for key in lanes for job in redis.lrange(key, 0, -1)],
            "waiting": redis.lrange("resque:queue:default", 0, -1),
            "delayed": redis.zrange("resque:jobpool:delayed", 0, -1),
            "failed": redis.lrange("resque:failed", 0, -1),
            "checkpoint": [each for key in cursors for each in redis.hvals(key)],
        }
        places = [place for place, jobs in found.items() for job in jobs if mark in job]
        places += ["id"] * redis.hexists("resque:jobpool:unique", name)
        results = (redis.lrange(key, 0, -1) for key in redis.keys("resque:jobpool:result:*"))
        places += ["result" for stored in results for each in stored if mark in each]
        for key in redis.keys("resque:jobpool:record:*"):
            job, state, attempts, first = redis.hmget(key, "job", "state", "attempts", "attempt:1")
            if json.loads(job)["args"][0] == name:
                places.append(f"{state.decode()} after {int(attempts or bool(first))}")
        if name in self._batches:
            batch, states = self._batch(name), ("succeeded", "failed", "cancelled", "pending")
            places += [f"{n} {state}" for state in states if (n := getattr(batch, state))]
        return places

    def _batch(self, name):
        return self._direct.batch(self._batches[name]).status()

    def _two_limited(self, job, name, acts, runs):
        """The second stays parked if the first's slot is stuck, or its wake-up is lost."""
        first = self._enqueue(job, name, acts, Expected(runs, []))
        return first | self._enqueue(job, f"{name}-b", ["return"], Expected(1, []))

    def _companion(self, name):
        """A job that runs, during which a late request can be delivered."""
        _insisting(lambda: self._direct_job.enqueue(f"{name}-b", "return"))
        return {f"{name}-b": SUCCEEDED}

    def _enqueue(self, job, name, acts, expected):
        try:
            job.enqueue(name, *acts)
        except jobpool.RedisUnavailable:
            return {name: expected._replace(certain=False)}
        return {name: expected}


class Rq:
    settings = "engine: rq, rq: {logging_level: critical}"
    spares_enqueues = True  # they are RQ's own

    def __init__(self, site):
        self.site = site
        self.queue = rq.Queue(connection=site.redis)

    def plain(self, name):
        return self._enqueue(name, ["return"], Expected(1, ["finished"]))

    def with_a_dependent(self, name):
        return self._with_dependent(name, "return", "finished")

    def failed_with_a_dependent(self, name):
        return self._with_dependent(name, "raise", "failed")

    def retried(self, name):
        acts = ["raise", "return"]
        return self._enqueue(name, acts, Expected(2, ["finished"]), retry=rq.Retry(max=1))

    def retried_later(self, name):
        retry = rq.Retry(max=1, interval=3600)
        return self._enqueue(name, ["raise"], Expected(1, ["scheduled"]), retry=retry)

    def scheduled(self, name):
        self.queue.enqueue_in(timedelta(0), "jobs.rq_step", name, "return", job_id=name)
        return {name: Expected(1, ["finished"])}

    def killed(self, name):
        for lock in self.site.redis.keys("rq:*clean*"):  # or a new worker skips its maintenance
            self.site.redis.delete(lock)
        return self._enqueue(name, ["die", "return"], Expected(2, ["finished"]))

    def places(self, name):
        redis, id = self.site.redis, name.encode()
        found = {
            registry: redis.zrange(f"rq:{registry}:default", 0, -1)
            for registry in ("wip", "scheduled", "deferred", "ready", "finished", "failed")
        }
        found["held"] = [json.loads(job)["id"].encode() for job in redis.hvals("rq:jobpool:held")]
        found["waiting"] = redis.lrange("rq:queue:default", 0, -1)
        places = [at for at, ids in found.items() for each in ids if each.split(b":")[0] == id]
        status = (redis.hget(f"rq:job:{name}", "status") or b"").decode()
        return places if status in places else [*places, f"status {status}"]

    def _enqueue(self, name, acts, expected, **options):
        self.queue.enqueue("jobs.rq_step", name, *acts, job_id=name, result_ttl=600, **options)
        return {name: expected}

    def _with_dependent(self, name, act, place):
        first = self.queue.create_job("jobs.rq_step", (name, act), job_id=name)
        first.save()
        after = rq.job.Dependency([first], allow_failure=True)
        jobs = self._enqueue(f"{name}-b", ["return"], Expected(1, ["finished"]), depends_on=after)
        self.queue.enqueue_job(first)
        return jobs | {name: Expected(1, [place])}


class RqSimple(Rq):
    settings = f"{Rq.settings}, fork_per_job: false"


class Celery:
    """Its lives send no message from a task, since kombu repeats a push whose reply is lost."""

    settings = "engine: celery, app: 'jobs:tasks'"
    spares_enqueues = True  # they are Celery's own

    def __init__(self, site):
        self.site = site
        self.app = celery.Celery(broker=site.server.server.url, set_as_current=False)

    def plain(self, name):
        return self._enqueue("early", name, ["return"], Expected(1, []))

    def prefetched(self, name):
        names = (f"{name}-{number}" for number in range(12))
        return ChainMap(*(self._enqueue("late", n, ["return"], Expected(1, [])) for n in names))

    def delayed(self, name):
        return self._enqueue("early", name, ["return"], Expected(1, []), countdown=0.1)

    def rate_limited(self, name):
        first = self._enqueue("rated", name, ["return"], Expected(1, []))
        return first | self._enqueue("rated", f"{name}-b", ["return"], Expected(1, []))

    def failed(self, name):
        return self._enqueue("early", name, ["raise"], Expected(1, ["failed"]))

    def killed(self, name):
        expected = Expected(1, ["failed", "WorkerLostError"])
        return self._enqueue("with errors stored", name, ["die", "return"], expected)

    def killed_and_run_again(self, name):
        return self._enqueue("late", name, ["die", "return"], Expected(2, []))

    def places(self, name):
        redis = self.site.redis
        places = [place.decode() for place in redis.eval(CELERY_PLACES, 0, json.dumps(name))]
        stored = redis.get(f"celery-task-meta-{name}")
        return places + ([json.loads(stored)["result"]["exc_type"]] if stored else [])

    def _enqueue(self, task, name, acts, expected, **options):
        self.app.send_task(task, [name, *acts], task_id=name, queue="default", **options)
        return {name: expected}
