"""Jobs that compete for a few unique ids."""

from typing import ClassVar

from chaos.engines import NATIVE
from chaos.kinds.base import MIXED_LENGTHS, JobKind

IDS = 8


def id_of(number):
    return f"unique:{number % IDS}"


class Unique(JobKind):
    shares: ClassVar = {"high": 50, "low": 50}
    lengths = MIXED_LENGTHS
    held = frozenset()

    def enqueue(self, redis, queue, jobs):
        return [
            job
            for job in jobs
            if self.job.options(queue=queue, id=id_of(job.number)).enqueue(job.number, job.seconds)
        ]

    def collect(self, redis):
        self.held = NATIVE.held_ids(redis) & set(map(id_of, range(IDS)))
        return ()

    def problems(self, runs, audit):
        """A job holds its id to its last run's end, so also between a kill and the repeat."""
        ends = {run.number: run.last_seen for run in runs}
        holders, shared = {}, []
        for run in runs:
            holder = holders.get(id_of(run.number), run.number)
            if holder != run.number and run.started < ends[holder]:
                shared.append(f"jobs {holder} and {run.number} both had {id_of(holder)}")
            holders[id_of(run.number)] = run.number
        return {"id shared": shared, "id still held": sorted(self.held)}
