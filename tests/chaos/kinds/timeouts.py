"""Jobs that work until their timeout ends them, and so fail for good."""

from typing import ClassVar

from chaos import recorder
from chaos.journal import Sign
from chaos.kinds.base import JobKind, RqJobKind


class Timeout(JobKind):
    shares: ClassVar = {"low": 2, "forked": 0.5}
    lengths: ClassVar = {(10, 10): 1}
    options: ClassVar = {"timeout": 0.3}
    retries = 1
    may_fail_unseen = True  # its time can run out before it begins, or as its process is killed

    def due_failure(self, number):
        return "JobTimeout"

    def problems(self, runs, audit):
        return {"not timed out": [str(run) for run in runs if run.sign is Sign.FINISHED]}


class AsyncTimeout(Timeout):
    shares: ClassVar = {"async": 5}

    @staticmethod
    async def perform(number, seconds):
        await recorder.awork(seconds)


class RqTimeout(RqJobKind, Timeout):
    shares: ClassVar = {"rq_forked": 0.5, "rq_simple": 0.5}
    options: ClassVar = {"timeout": 1}
    retries = 0

    def due_failure(self, number):
        return "JobTimeoutException"
