"""Taskiq's stream broker, which acknowledges jobs, on uvloop and orjson; deployed by HUP.

Arguments are not parsed by Pydantic, and ten jobs at once are at least as fast as the default
hundred. A worker reads the default 100 jobs at a time; more gains nothing.
"""

from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

from bench import work
from bench.contenders import Aim, Rows, script
from bench.contenders.asynchronous import AsyncContender, as_coroutine, loop

broker = RedisStreamBroker(work.REDIS_URL).with_serializer(ORJSONSerializer())
tasks = {name: broker.register_task(as_coroutine(job), name) for name, job in work.JOBS.items()}


class Taskiq(AsyncContender):
    prefetch = 100

    def __init__(self, aim: Aim = None) -> None:
        super().__init__(aim)
        loop.run_until_complete(broker.startup())

    def commands(self, workers: int) -> list[list[str]]:
        options = ["--no-parse", "--max-async-tasks=10", "--log-level=WARNING"]
        return [[script("taskiq"), "worker", f"{__name__}:broker", f"-w{workers}", *options]]

    async def enqueue(self, job: str, rows: Rows) -> None:
        for row in rows:
            await tasks[job].kiq(*row)
