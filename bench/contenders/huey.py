"""Huey with process workers and blocking reads, deployed by HUP.

Acknowledgements stay off, as by default. That is Huey at its fastest, one command a job, and it
loses the job of a killed worker; with `acks=True` the job would return after a five-minute lease.
"""

from huey import RedisHuey

from bench import work
from bench.contenders import Contender, Rows, script

huey = RedisHuey(url=work.REDIS_URL, results=False, blocking=True)
tasks = {name: huey.task()(function) for name, function in work.JOBS.items()}


class Huey(Contender):
    def commands(self, workers: int) -> list[list[str]]:
        options = ["--worker-type", "process", "--workers", str(workers), "--quiet"]
        return [[script("huey_consumer"), f"{__name__}.huey", *options]]

    def send(self, job: str, rows: Rows) -> None:
        for row in rows:
            tasks[job](*row)
