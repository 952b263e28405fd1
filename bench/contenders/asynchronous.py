"""What the asyncio contenders share: uvloop, jobs that need no thread, and concurrent enqueues."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable, Coroutine

import uvloop

from bench.contenders import Contender, Rows

LANES = 16  # enqueues in flight at once; more is no faster

loop = uvloop.new_event_loop()
asyncio.set_event_loop(loop)


def as_coroutine(
    function: Callable[..., None], skip: int = 0
) -> Callable[..., Coroutine[None, None, None]]:
    """`skip` is the number of leading arguments that the library adds."""

    async def job(*row: object) -> None:
        function(*row[skip:])

    return job


class AsyncContender(Contender):
    @abstractmethod
    async def enqueue(self, job: str, rows: Rows) -> None:
        """`send`, on the event loop."""

    def send(self, job: str, rows: Rows) -> None:
        loop.run_until_complete(self.enqueue(job, rows))

    def send_bulk(self, job: str, rows: Rows) -> None:
        lanes = [self.enqueue(job, rows[lane::LANES]) for lane in range(LANES)]
        loop.run_until_complete(asyncio.gather(*lanes))
