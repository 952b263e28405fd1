"""What a kind of job consists of, in each engine."""

from typing import ClassVar

import rq

from chaos import recorder
from chaos.engines import NATIVE, RQ
from chaos.plan import LENGTHS

MIXED_LENGTHS = {(0, 0): 70, (0.002, 0.03): 26, (0.05, 0.3): 4}  # for jobs that faults should hit


class JobKind:
    """A native job: what it does, how it is enqueued, and what must be true of it afterwards.

    The pools make one of each kind to register its job, and the run makes one to do the rest.
    """

    engine = NATIVE
    shares: ClassVar = {}  # by queue, in ten thousand jobs
    lengths = LENGTHS
    options: ClassVar = {}  # of @app.job
    retries = 0
    has_result = False
    at_most_once = False  # whether it must fail where another would run again
    may_fail_unseen = False  # whether an attempt can fail without the journal showing that

    def __init__(self, app):
        self.name = type(self).__name__
        self.register(app)

    def register(self, app):
        self.job = app.job(name=self.name, retries=self.retries, **self.options)(self.perform)

    @staticmethod
    def perform(number, seconds):
        recorder.work(seconds)

    def enqueue(self, redis, queue, jobs):
        """Returns the jobs that were accepted."""
        self.job.options(queue=queue).enqueue_many((job.number, job.seconds) for job in jobs)
        return jobs

    def due_failure(self, number):
        """Returns the exception with which this job is meant to fail for good, if any."""

    def never_due(self, audit):
        """Returns its jobs that were right not to run, though they were accepted."""
        return set()

    def is_at_rest(self, redis):
        """Whether the pools may be stopped, as far as this kind goes beyond its engine."""
        return True

    def collect(self, redis):
        """Notes what `problems` needs once the pools have stopped. Returns keys that may stay."""
        return ()

    def problems(self, runs, audit):
        """Returns the cases that break each of its own conditions, given its jobs' runs."""
        return {}


class RqJobKind(JobKind):
    """The same for RQ. Its `options` are those of `Queue.prepare_data`."""

    engine = RQ

    def register(self, app):
        _rq_functions[self.name] = self.perform

    def enqueue(self, redis, queue, jobs):
        rq.Queue(queue, redis).enqueue_many([self._prepare(job) for job in jobs])
        return jobs

    def _prepare(self, job):
        options = {"result_ttl": 0, "retry": self.retries and rq.Retry(self.retries)}
        arguments = (job.number, job.seconds, self.name, self.retries)
        id = RQ.job_id(job.number)
        return rq.Queue.prepare_data(perform_in_rq, arguments, job_id=id, **options | self.options)


_rq_functions = {}


def perform_in_rq(number, seconds, kind, retries):
    attempt = 1 + retries - (rq.get_current_job().retries_left or 0)
    with recorder.recording(number, attempt=attempt, claim=number):  # RQ claims one at a time
        return _rq_functions[kind](number, seconds)
