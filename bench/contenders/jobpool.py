"""jobpool on its defaults for every measure, so with all guarantees on. It deploys by `swap`."""

import json
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jobpool
from bench import work
from bench.contenders import Aim, Contender, Rows, script

if TYPE_CHECKING:
    from bench.pool import Pool

app = jobpool.App()
jobs: dict[str, Any] = {name: app.job()(function) for name, function in work.JOBS.items()}
jobs["echo"] = app.job(keep_result=60)(work.echo)


class Jobpool(Contender):
    def __init__(self, aim: Aim = None, queues: str = "default", **settings: object) -> None:
        super().__init__(aim)
        self.queues = queues
        self.settings = {"app": __name__} | settings
        self.redis_url = work.REDIS_URL

    def command(self, *arguments: str) -> list[str]:
        where = ["--config", "pool.yml", "--redis", self.redis_url, "--run-dir", "run"]
        return [script("jobpool"), *arguments, *where]

    def run(self, *arguments: str) -> None:
        subprocess.run(self.command(*arguments), check=True)

    def counts(self, workers: int) -> dict[str, int]:
        return {self.queues: workers}

    def commands(self, workers: int) -> list[list[str]]:
        Path("pool.yml").write_text(json.dumps({**self.counts(workers), "settings": self.settings}))
        return [self.command()]

    def send(self, job: str, rows: Rows) -> None:
        for row in rows:
            jobs[job].enqueue(*row)

    def send_bulk(self, job: str, rows: Rows) -> None:
        jobs[job].enqueue_many(rows)

    def deploy(self, pool: "Pool") -> None:
        self.run("swap")
