"""The limit of a pickup: RPUSH and BLPOP through redis-py, with no promise of any kind."""

import json
import multiprocessing
import sys

import redis

from bench import work
from bench.contenders import Contender, Rows

client = redis.Redis.from_url(work.REDIS_URL)


class Blpop(Contender):
    def commands(self, workers: int) -> list[list[str]]:
        return [[sys.executable, "-m", __name__, str(workers)]]

    def send(self, job: str, rows: Rows) -> None:
        for row in rows:
            client.rpush("jobs", json.dumps([job, row]))


def serve() -> None:
    while True:
        if popped := client.blpop(["jobs"], timeout=2):
            job, row = json.loads(popped[1])
            work.JOBS[job](*row)


if __name__ == "__main__":
    for _ in range(int(sys.argv[1])):
        multiprocessing.get_context("fork").Process(target=serve).start()
