"""arq as separate processes on uvloop. It has no reload, so a deploy restarts it.

It polls twice a second and reads a limited number of jobs each time. For throughput and pickup it
polls much faster; elsewhere it keeps the default, as fast polling costs CPU when idle.
"""

import os
import sys
from typing import TYPE_CHECKING

from arq import create_pool
from arq.connections import RedisSettings
from arq.worker import func

from bench import work
from bench.contenders import Aim, Rows, fast_poll
from bench.contenders.asynchronous import AsyncContender, as_coroutine, loop

if TYPE_CHECKING:
    from bench.pool import Pool

server = RedisSettings.from_dsn(work.REDIS_URL)
server.conn_timeout = 30  # 32 workers that start on one core can miss the default second
settings = {
    "functions": [func(as_coroutine(job, skip=1), name=name) for name, job in work.JOBS.items()],
    "redis_settings": server,
    "keep_result": 0,
    "poll_delay": float(os.environ.get("BENCH_POLL", "0.5")),
    # Running jobs count against the limit, and the default of 100 would starve a large pool.
    "queue_read_limit": 500,
}
no_logging = {"version": 1}


class Arq(AsyncContender):
    prefetch = 4  # it goes on claiming until the event loop reaches the first job

    def __init__(self, aim: Aim = None) -> None:
        super().__init__(aim)
        self.client = loop.run_until_complete(create_pool(server))

    def commands(self, workers: int) -> list[list[str]]:
        tuning = [f"BENCH_POLL={fast_poll(workers)}"] if self.aim else []
        options = [f"{__name__}.settings", "--custom-log-dict", f"{__name__}.no_logging"]
        return [["env", *tuning, sys.executable, "-m", "arq", *options]] * workers

    async def enqueue(self, job: str, rows: Rows) -> None:
        for row in rows:
            await self.client.enqueue_job(job, *row)

    def deploy(self, pool: "Pool") -> None:
        pool.restart()
