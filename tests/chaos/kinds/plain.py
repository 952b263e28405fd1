"""Jobs that only take their time. The audit's general conditions are all that they must meet."""

from typing import ClassVar

from chaos import recorder
from chaos.kinds.base import MIXED_LENGTHS, JobKind, RqJobKind


class Plain(JobKind):
    shares: ClassVar = {"high": 3600, "low": 3750, "solo": 800, "forked": 40}


class Async(JobKind):
    shares: ClassVar = {"async": 500}
    lengths = MIXED_LENGTHS

    @staticmethod
    async def perform(number, seconds):
        await recorder.awork(seconds)


class RqPlain(RqJobKind):
    shares: ClassVar = {"rq_forked": 30, "rq_simple": 80}
    lengths = MIXED_LENGTHS
