"""Long jobs that make a checkpoint after each step."""

from typing import ClassVar

import jobpool
from chaos import recorder
from chaos.journal import Sign
from chaos.kinds.base import JobKind

STEPS = 10


class Export(JobKind):
    shares: ClassVar = {"low": 20, "forked": 3}
    lengths: ClassVar = {(0.05, 0.5): 1}

    @staticmethod
    def perform(number, seconds):
        job = jobpool.current_job()
        for step in range(job.cursor or 0, STEPS):
            recorder.work(seconds / STEPS)
            recorder.reached(step + 1)
            job.checkpoint(step + 1)

    def problems(self, runs, audit):
        """A run starts where the last had come to, or a step before if that was cut short."""
        previous, wrong = {}, []
        for run in runs:
            allowed = {0}
            if last := previous.get(run.number):
                is_stored = last.sign in (Sign.AT_CHECKPOINT, Sign.FINISHED)
                allowed = {last.step, last.step if is_stored else max(last.step - 1, last.cursor)}
            if run.cursor not in allowed:
                wrong.append(f"{run} after {last}")
            previous[run.number] = run
        return {"wrong cursor": wrong}


class AsyncExport(Export):
    shares: ClassVar = {"async": 10}

    @staticmethod
    async def perform(number, seconds):
        job = jobpool.current_job()
        for step in range(job.cursor or 0, STEPS):
            await recorder.awork(seconds / STEPS)
            recorder.reached(step + 1)
            await job.acheckpoint(step + 1)
