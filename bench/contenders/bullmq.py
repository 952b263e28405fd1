"""BullMQ on Node.js, whose producer and workers are in bullmq.js.

A worker runs 100 jobs at a time, which is several times as fast as the default of one; more gains
nothing. Jobs are removed as they complete, unless their result is wanted. Node cannot map the
ledger, so each worker reports its jobs in bulk to a Python parent, which enters them.
"""

import json
import subprocess
import sys
import threading
from pathlib import Path

from bench import ledger, work
from bench.contenders import Aim, Contender, Rows

CONCURRENCY = 100


class BullMq(Contender):
    prefetch = CONCURRENCY
    seconds = 4  # Node's compiler needs the first

    def __init__(self, aim: Aim = None) -> None:
        super().__init__(aim)
        self._producer = Node("producer")

    def commands(self, workers: int) -> list[list[str]]:
        return [[sys.executable, "-m", __name__]] * workers

    def send(self, job: str, rows: Rows, bulk: bool = False) -> None:
        self._producer.tell([job, rows, bulk])
        self._producer.hear()

    def send_bulk(self, job: str, rows: Rows) -> None:
        self.send(job, rows, bulk=True)


class Node:
    """A running bullmq.js."""

    def __init__(self, *arguments: str) -> None:
        command = ["node", Path(__file__).with_suffix(".js"), *arguments]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def tell(self, message: object) -> None:
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def hear(self) -> str:
        assert self._process.stdout
        if not (line := self._process.stdout.readline()):
            raise RuntimeError("node has ended")
        return line


def serve() -> None:
    worker = Node("worker", str(CONCURRENCY))

    def hold(number: int) -> None:
        work.hold(number, collect=False)
        worker.tell("released")

    while True:
        for job, number, began in json.loads(worker.hear()):
            if job == "hold":
                threading.Thread(target=hold, args=(number,)).start()
            else:
                ledger.started[number] = began
                ledger.completions[number] += 1


if __name__ == "__main__":
    serve()
