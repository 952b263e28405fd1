"""Celery with late acknowledgements, deployed by HUP.

Late acknowledgements cost no speed and bring back the job of a killed worker. Gossip, mingling,
heartbeats, remote control and rate limits are off. The usual prefork pool shares the app and
replaces dead workers; for throughput, separate `solo` workers are about twice as fast.
"""

import os

import celery

from bench import work
from bench.contenders import Aim, Contender, Rows, script

EARLY_ACKS = "BENCH_EARLY_ACKS"  # in the environment, for Celery's default of at most once

app = celery.Celery(broker=work.REDIS_URL)
app.conf.update(
    task_ignore_result=True,
    task_acks_late=EARLY_ACKS not in os.environ,
    task_reject_on_worker_lost=True,
    worker_disable_rate_limits=True,
    worker_enable_remote_control=False,
)
tasks = {name: app.task(function) for name, function in work.JOBS.items()}


class Celery(Contender):
    def __init__(self, aim: Aim = None) -> None:
        super().__init__(aim)
        if aim == "throughput":
            self.prefetch = 64

    def commands(self, workers: int) -> list[list[str]]:
        alone = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        worker = [script("celery"), "--app", __name__, "worker", *alone]
        if self.aim == "throughput":
            solo = ["--pool=solo", "--concurrency=1", f"--prefetch-multiplier={self.prefetch}"]
            return [[*worker, *solo]] * workers
        return [[*worker, f"--concurrency={workers}"]]

    def send(self, job: str, rows: Rows) -> None:
        with app.producer_or_acquire() as producer:
            for row in rows:
                tasks[job].apply_async(row, producer=producer)
