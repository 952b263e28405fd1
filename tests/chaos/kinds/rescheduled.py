"""Jobs that are first enqueued for much later, and then cancelled or replaced."""

from typing import ClassVar

from chaos.kinds.base import MIXED_LENGTHS, JobKind


class Rescheduled(JobKind):
    """A cancelled job counts as refused, and a replaced one that ran would be a repeat."""

    shares: ClassVar = {"high": 30}
    lengths = MIXED_LENGTHS

    def enqueue(self, redis, queue, jobs):
        return [job for job in jobs if self._reschedule(queue, job)]

    def _reschedule(self, queue, job):
        enqueuer = self.job.options(queue=queue, id=f"rescheduled:{job.number}")
        first = enqueuer.options(delay=3600).enqueue(job.number, job.seconds)
        if job.number % 2:
            return not first.cancel()
        return enqueuer.options(replace=True).enqueue(job.number, job.seconds)
