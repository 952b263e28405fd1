"""RQ, as `rq worker-pool` and as separate `rq worker` processes.

SimpleWorker runs jobs in the worker itself, as the other contenders do; the default worker forks
for each job and is several times slower. Naming this module as the settings file loads the app
before the pool forks. `result_ttl=0` stores no result. RQ has no reload, so a deploy restarts it.
"""

from typing import TYPE_CHECKING

import redis
from rq import Queue

from bench import work
from bench.contenders import Contender, Rows, script

if TYPE_CHECKING:
    from bench.pool import Pool

queue = Queue(connection=redis.Redis.from_url(work.REDIS_URL))


class Rq(Contender):
    worker_class = "rq.worker.SimpleWorker"

    def command(self, *arguments: str) -> list[str]:
        options = ["--url", work.REDIS_URL, "--config", __name__, "--quiet"]
        return [script("rq"), *arguments, *options, "--worker-class", self.worker_class, "default"]

    def send(self, job: str, rows: Rows) -> None:
        for row in rows:
            queue.enqueue_call(work.JOBS[job], row, result_ttl=0)

    def send_bulk(self, job: str, rows: Rows) -> None:
        queue.enqueue_many([Queue.prepare_data(work.JOBS[job], row, result_ttl=0) for row in rows])

    def deploy(self, pool: "Pool") -> None:
        pool.restart()


class WorkerPool(Rq):
    def commands(self, workers: int) -> list[list[str]]:
        return [self.command("worker-pool", "--num-workers", str(workers))]


class StockRq(WorkerPool):
    worker_class = "rq.worker.Worker"


class SeparateWorkers(Rq):
    def commands(self, workers: int) -> list[list[str]]:
        return [self.command("worker")] * workers
