"""Jobs under limits, each shared by several queues and by both pools."""

import json
from collections import defaultdict
from typing import ClassVar

import jobpool
from chaos import recorder
from chaos.kinds.base import MIXED_LENGTHS, JobKind

TENANTS = 2
COUNT, PERIOD = 2, 300_000  # claims, and microseconds


def overlaps(runs):
    """Given in order of starting."""
    last = {}
    for run in runs:
        before = last.get(run.number % TENANTS)
        if before and run.started < before.last_seen:
            yield f"{run} began during {before}"
        else:
            last[run.number % TENANTS] = run


def over_the_rate(claims):
    """`claims` has their times by tenant."""
    for tenant, times in claims.items():
        times = sorted(times)
        for first, last in zip(times, times[COUNT:], strict=False):
            if last - first <= PERIOD:
                yield f"tenant {tenant} had {COUNT + 1} claims from {first} to {last}"


class LimitedKind(JobKind):
    lengths = MIXED_LENGTHS

    @staticmethod
    def perform(number, seconds, tenant):
        recorder.work(seconds)

    def enqueue(self, redis, queue, jobs):
        """One in three comes from another producer, and is parked at the claim."""
        for job in jobs:
            args = job.number, job.seconds, job.number % TENANTS
            if job.number % 3 or self.has_result:
                self.job.options(queue=queue).enqueue(*args)
            else:
                redis.rpush(f"resque:queue:{queue}", json.dumps({"class": self.name, "args": args}))
        return jobs

    def is_at_rest(self, redis):
        return not redis.exists("resque:jobpool:limit_timers", "resque:jobpool:limit_expiries")

    def collect(self, redis):
        return ["resque:jobpool:limits"]


class OneAtATime(LimitedKind):
    shares: ClassVar = {"high": 40, "low": 40, "solo": 10, "forked": 10}
    options: ClassVar = {"limit": jobpool.Limit("one", running=1, per="tenant")}

    def problems(self, runs, audit):
        return {"limit of one overlapped": list(overlaps(runs))}


class AsyncOneAtATime(OneAtATime):
    shares: ClassVar = {"async": 60}
    options: ClassVar = {"limit": jobpool.Limit("async", running=1, per="tenant")}

    @staticmethod
    async def perform(number, seconds, tenant):
        await recorder.awork(seconds)


class Rated(LimitedKind):
    """Its records have the time of each claim that led to an attempt, on Redis's clock."""

    shares: ClassVar = {"high": 40, "low": 40}
    limit = jobpool.Limit("rated", rate=f"{COUNT}/{PERIOD // 1000}ms", per="tenant")
    options: ClassVar = {"limit": limit, "keep_result": 86400}
    has_result = True
    claims: ClassVar = {}

    def collect(self, redis):
        self.claims, kept = defaultdict(list), [*super().collect(redis)]
        for key in set(redis.scan_iter("resque:jobpool:record:*", 1000)):
            record = redis.hgetall(key)
            if (job := json.loads(record[b"job"]))["class"] == self.name:
                attempts = (v for field, v in record.items() if field.startswith(b"attempt:"))
                self.claims[job["args"][2]] += [int(each.split(b"\0")[0]) for each in attempts]
                kept += [key.decode(), key.decode().replace(":record:", ":result:")]
        return kept

    def problems(self, runs, audit):
        missing = len(runs) - sum(map(len, self.claims.values()))
        return {
            "over its rate": list(over_the_rate(self.claims)),
            "claim not on record": [f"{missing} runs of {self.name}"] * (missing > 0),
        }
