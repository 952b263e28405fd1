"""Jobs that are enqueued together as a batch, with a closing job for each of its two events."""

from typing import ClassVar, NamedTuple

from chaos.kinds.base import JobKind

KEYS = ("watched_batches", "closing_jobs")  # which last while a failed batch waits for retries


class Enqueued(NamedTuple):
    """The numbers of a batch's jobs."""

    ended: int
    succeeded: int | None
    members: list[int]


class Batched(JobKind):
    """A closing job that was enqueued twice would be a repeat without a cause."""

    shares: ClassVar = {"high": 500, "low": 300, "forked": 10}

    def __init__(self, app):
        super().__init__(app)
        self.app, self.batches, self.counts = app, {}, {}

    def enqueue(self, redis, queue, jobs):
        enqueuer = self.job.options(queue=queue)
        with self.app.batch() as batch:
            for job, event in zip(jobs, (batch.ended, batch.succeeded), strict=False):
                enqueuer.options(after=event).enqueue(job.number, job.seconds)
            enqueuer.options(batch=batch).enqueue_many((j.number, j.seconds) for j in jobs[2:])
        numbers = [job.number for job in jobs]
        self.batches[batch.id] = Enqueued(*[*numbers, None][:2], numbers[2:])
        return jobs

    def never_due(self, audit):
        batches = self.batches.values()
        return {b.succeeded for b in batches if audit.killed_for_good.intersection(b.members)}

    def collect(self, redis):
        statuses = [self.app.batch(id).status() for id in self.batches]
        self.counts = {status.id: _counts(status) for status in statuses}
        keys = ["finished_batches", *(f"batch:{id}" for id in self.batches)]
        for status in statuses:
            keys += [*KEYS, f"closing:{status.id}:succeeded"] if status.failed else []
        return [f"resque:jobpool:{key}" for key in keys]

    def problems(self, runs, audit):
        first = {run.number: run.started for run in reversed(runs)}
        last = {run.number: run.last_seen for run in runs}
        early, miscounted = [], []
        for id, (ended, succeeded, members) in self.batches.items():
            failed = len(audit.killed_for_good.intersection(members))
            end = max((last.get(number, 0) for number in members), default=0)
            early += [f"job {n} of {id}" for n in (ended, succeeded) if first.get(n, end) < end]
            if failed and succeeded in first:
                early.append(f"job {succeeded} of {id}, which has failed")
            if self.counts[id] != (len(members), len(members) - failed, failed):
                miscounted.append(f"{id} has {self.counts[id]}; {failed} of {members} failed")
        return {"closing job too early": early, "batch miscounted": miscounted}


def _counts(status):
    return status.total, status.succeeded, status.failed
