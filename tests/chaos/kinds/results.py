"""Jobs whose return value is kept, and fetched after the pools have stopped."""

from typing import ClassVar

import rq

import jobpool
from chaos import recorder
from chaos.engines import RQ
from chaos.kinds.base import MIXED_LENGTHS, JobKind, RqJobKind

KEEP = 86_400
FAILED, MISSING = "a failure", "no result"


def value_of(number):
    return {"number": number, "square": number**2}


class Result(JobKind):
    shares: ClassVar = {"high": 80, "forked": 3}
    lengths = MIXED_LENGTHS
    options: ClassVar = {"keep_result": KEEP}
    has_result = True

    def __init__(self, app):
        super().__init__(app)
        self.handles, self.results = {}, {}

    @staticmethod
    def perform(number, seconds):
        recorder.work(seconds)
        return value_of(number)

    def enqueue(self, redis, queue, jobs):
        for job in jobs:
            handle = self.job.options(queue=queue).enqueue(job.number, job.seconds)
            self.handles[job.number] = handle
        return jobs

    def collect(self, redis):
        self.results = {number: _fetch(handle) for number, handle in self.handles.items()}
        runs = [handle.run for handle in self.handles.values()]
        return [f"resque:jobpool:{key}:{run}" for run in runs for key in ("result", "record")]

    def problems(self, runs, audit):
        return {
            "wrong result": [
                f"job {number} has {result}"
                for number, result in self.results.items()
                if result != (FAILED if number in audit.killed_for_good else value_of(number))
            ]
        }


class RqResult(RqJobKind, Result):
    shares: ClassVar = {"rq_forked": 10, "rq_simple": 20}
    options: ClassVar = {"result_ttl": KEEP}

    def enqueue(self, redis, queue, jobs):
        self.handles |= {job.number: RQ.job_id(job.number) for job in jobs}
        return super().enqueue(redis, queue, jobs)

    def collect(self, redis):
        jobs = rq.job.Job.fetch_many(self.handles.values(), redis)
        self.results = dict(zip(self.handles, map(_fetch_from_rq, jobs), strict=True))
        return [key for number in self.handles for key in RQ.keys_of_job(number)]


def _fetch(handle):
    state = handle.status().state
    try:
        value = handle.result(timeout=0)
        return value if state == "succeeded" else f"a value, but the state {state}"
    except jobpool.JobFailed:
        return FAILED if state == "failed" else f"a failure, but the state {state}"
    except TimeoutError:
        return MISSING


def _fetch_from_rq(job):
    if job and job.is_failed:
        return FAILED
    return job.return_value() if job and job.is_finished else MISSING
