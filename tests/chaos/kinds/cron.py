"""A job that both pools schedule for every second. Its runs are numbered by their firing."""

import math
import time
from collections import Counter
from itertools import pairwise

from chaos import recorder
from chaos.engines import NATIVE
from chaos.journal import second_of
from chaos.kinds.base import JobKind

LONGEST_SILENCE = 60  # a lost host holds the job's id until recovery, which outages put off
FIRINGS = "resque:jobpool:cron"


class Cron(JobKind):
    stuck = False
    _asked_at = None

    def register(self, app):
        app.cron("* * * * * *", name=self.name, queue="cron")(self.perform)

    @staticmethod
    def perform():
        recorder.work(0.02)

    def is_at_rest(self, redis):
        """Waits for two more ticks, so that a run which has not come is no matter of timing."""
        self._asked_at = self._asked_at or time.time()
        return any(int(fired) / 1e6 > self._asked_at + 2 for fired in redis.hvals(FIRINGS))

    def collect(self, redis):
        """A tick may have fired just as the pools stopped. Then its job waits, with its id."""
        waiting = redis.llen("resque:queue:cron")
        self.stuck = waiting != (f"cron:{self.name}" in NATIVE.held_ids(redis))
        last_job = ["resque:queue:cron", "resque:jobpool:unique"] if waiting else []
        return [FIRINGS, "resque:jobpool:cron_pools", *last_job]

    def problems(self, runs, audit):
        firings = Counter(map(second_of, {run.number for run in runs}))
        return {
            "tick fired twice": [f"second {tick}" for tick, times in firings.items() if times > 1],
            "cron stopped": list(_silences(runs, audit.evidence.faults)),
            "id still held": ["the cron job's id and queue disagree"] if self.stuck else [],
        }


def _silences(runs, faults):
    starts, times = [run.started for run in runs], [fault.at for fault in faults]
    if times and max(starts, default=-math.inf) < times[-1]:
        yield "no run after the last fault"
    for earlier, later in pairwise(sorted(times[:1] + starts)):
        if later - earlier > LONGEST_SILENCE:
            yield f"no run from {earlier:.0f} to {later:.0f}"
