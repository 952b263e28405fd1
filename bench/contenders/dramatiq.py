"""Dramatiq with its default middleware and a thread a process (four are no faster); HUP deploys.

A worker sleeps whenever its prefetch is used up, so for throughput it prefetches 100 jobs, which
is several times as fast as the default; more gains nothing. It polls, with a backoff of up to a
second, which is capped for the pickup measures alone, as that costs CPU when idle.
"""

import dramatiq
from dramatiq.brokers.redis import RedisBroker

from bench import work
from bench.contenders import Aim, Contender, Rows, fast_poll, script

dramatiq.set_broker(RedisBroker(url=work.REDIS_URL))
actors = {name: dramatiq.actor(function) for name, function in work.JOBS.items()}


class Dramatiq(Contender):
    def __init__(self, aim: Aim = None) -> None:
        super().__init__(aim)
        self.prefetch = 100 if aim == "throughput" else 2

    def commands(self, workers: int) -> list[list[str]]:
        tuning = [f"dramatiq_queue_prefetch={self.prefetch}"]
        if self.aim == "pickup":
            tuning.append(f"dramatiq_worker_timeout={round(fast_poll(workers) * 1000)}")
        options = [f"--processes={workers}", "--threads=1"]
        return [["env", *tuning, script("dramatiq"), __name__, *options]]

    def send(self, job: str, rows: Rows) -> None:
        for row in rows:
            actors[job].send(*row)
