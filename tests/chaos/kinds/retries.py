"""Jobs that raise in up to three attempts, and have two retries."""

from collections import defaultdict
from typing import ClassVar

import jobpool
from chaos import recorder
from chaos.kinds.base import MIXED_LENGTHS, JobKind, RqJobKind

RETRIES = 2


class PlannedError(Exception):
    pass


def failing_attempts(number):
    return number % (RETRIES + 2)


class Retried(JobKind):
    shares: ClassVar = {"low": 50, "forked": 3}
    lengths = MIXED_LENGTHS
    retries = RETRIES

    @staticmethod
    def perform(number, seconds):
        recorder.work(seconds)
        if (attempt := recorder.attempt()) <= failing_attempts(number):
            raise jobpool.Retry(delay=0.05) if attempt <= RETRIES else PlannedError()

    def due_failure(self, number):
        return "PlannedError" if failing_attempts(number) > RETRIES else None

    def problems(self, runs, audit):
        attempts = defaultdict(set)
        for run in runs:
            attempts[run.number].add(run.attempt)
        return {
            "wrong attempts": [
                f"job {number} made attempts {sorted(made)}"
                for number, made in attempts.items()
                if made != set(range(1, min(failing_attempts(number), RETRIES) + 2))
                and number not in audit.killed_for_good | audit.unable_to_retry
            ]
        }


class RqRetried(RqJobKind, Retried):
    shares: ClassVar = {"rq_simple": 10}  # a killed work horse would use up a retry

    @staticmethod
    def perform(number, seconds):
        recorder.work(seconds)
        if recorder.attempt() <= failing_attempts(number):
            raise PlannedError
