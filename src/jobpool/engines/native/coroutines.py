"""`async def` jobs: alone, or up to `concurrency` at a time on the worker's event loop.

Redis is spoken to from a thread, so that an outage holds up no running job. The feed is that
thread's during `_fetch` and the loop's at all other times; jobs touch only their own ledger marks.
"""

import asyncio
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from jobpool.engines.native import django_connections
from jobpool.engines.native.attempt import Attempts, Task
from jobpool.engines.native.event_loop import EventLoop, Offshoots
from jobpool.engines.native.ledger import CUT_SHORT, DONE
from jobpool.engines.native.watch import POLL, Watch
from jobpool.pool.worker.job_process import kill_subprocesses
from jobpool.pool.worker.runs import Interrupt, Run
from jobpool.pool.worker.worker import Dismissed
from jobpool.queue.outcome import Claim, Outcome

ORDERS_CHECK = 1.0  # how long a worker without room goes without looking whether it has some


def can_share(task: Task) -> bool:
    return task.job.is_async and not task.payload.meta.alone


class Coroutines:
    """The loop lasts as long as the worker, so jobs may keep clients that are bound to it."""

    def __init__(self, attempts: Attempts, watch: Watch) -> None:
        self.attempts, self.watch = attempts, watch
        self.feed, self.worker = attempts.feed, attempts.worker
        self._unreported: dict[asyncio.Future[Outcome | None], Claim] = {}
        self._bell, self._bell_pull = os.pipe()  # ends the thread's watch
        self._connections = (
            django_connections.of_its_own if attempts.uses_django else contextlib.nullcontext
        )

    @cached_property
    def _loop(self) -> EventLoop:
        return EventLoop()

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "jobpool-feed")

    def call(self, task: Task, run: Run) -> Outcome | None:
        return self._loop.complete(self._attempt(task, run, alone=True))

    def overlap(self, first: Task, claims: list[Claim]) -> None:
        """Run these, and take more as there is room, until a moment when none is running."""
        self._loop.complete(self._overlap(first, claims))

    async def _overlap(self, first: Task, claims: list[Claim]) -> None:
        self._launch(first)
        try:
            while True:
                gave_back = not self._launch_all(claims)
                await asyncio.sleep(0)  # the quickest end here, and share the next step
                has_news = self._report()
                if not self._unreported:
                    return
                room = max(self.worker.room() - len(self._unreported), 0)
                if gave_back:  # at once, and then leave it to a free worker for a while
                    claims = await self._fetch(0)
                    await self._until_one_ends(timeout=POLL)
                elif room or has_news:
                    claims = await self._fetch(room)
                else:
                    claims = []
                    await self._until_one_ends(timeout=ORDERS_CHECK)
        except Dismissed:  # Redis is away, and this worker is to stop
            await asyncio.wait(self._unreported)
            self._report()

    def _launch_all(self, claims: list[Claim]) -> bool:
        """False if some had to go back: one must run alone, or the worker may take no more."""
        for index, claim in enumerate(claims):
            if not self._try_launch(claim):
                self.feed.give_back(claims[index:])
                return False
        return True

    def _try_launch(self, claim: Claim) -> bool:
        if not (self.worker.may_take() and self.feed.ledger.start(claim.ticket)):
            return False
        task = self.attempts.read(claim)
        if isinstance(task, Outcome):
            over = self._loop.create_future()
            over.set_result(task)
            self._unreported[over] = claim
        elif can_share(task):
            self._launch(task)
        else:
            return False
        return True

    def _launch(self, task: Task) -> None:
        run = self.attempts.begin(task)

        async def attempt() -> Outcome | None:
            outcome = await self._attempt(task, run, alone=False)
            self.attempts.end(run, outcome)
            if outcome is None or outcome.follows_from_success:
                self.feed.ledger.mark(task.claim.ticket, DONE)  # the next job may kill the worker
            return outcome

        self._unreported[self._loop.create_task(attempt(), name=task.job.name)] = task.claim

    def _report(self) -> bool:
        """Hand the feed what has ended, for its next step. Returns whether there was any."""
        ended = [job for job in self._unreported if job.done()]
        for job in ended:
            self.feed.note(self._unreported.pop(job), job.result())
        return bool(ended)

    async def _until_one_ends(
        self, *others: asyncio.Future[Any], timeout: float | None = None
    ) -> None:
        awaited = [*self._unreported, *others]
        await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _fetch(self, want: int) -> list[Claim]:
        """One step. If jobs are wanted and there is none, watch for one until a job here ends."""

        def fetch() -> list[Claim]:
            claims = self.feed.claim(want)
            if claims or not want:
                return claims
            return self.watch.wait(self._bell) or self.feed.claim(0)

        fetching = self._loop.run_in_executor(self._thread, fetch)
        await self._until_one_ends(fetching)
        if not fetching.done():
            os.write(self._bell_pull, b".")
            await asyncio.wait([fetching])
            os.read(self._bell, 1)
        return fetching.result()

    async def _attempt(self, task: Task, run: Run, *, alone: bool) -> Outcome | None:
        attempts, offshoots = self.attempts, Offshoots.of_this_task()
        value = None  # if a hook swallows the job's exception
        try:
            async with self._connections():
                with attempts.around(task) if attempts.hooks else contextlib.nullcontext():
                    try:
                        value = await self._interruptibly(task, run)
                    finally:
                        if run.cut_short:
                            if alone:  # also those that its threads started, and wait for
                                kill_subprocesses(self.worker, run)
                            await offshoots.end()
        except BaseException as error:
            return attempts.raised(task, run, error)
        return attempts.returned(task, run, value)

    async def _interruptibly(self, task: Task, run: Run) -> Any:
        """The job sees a cancellation. Its hooks and its record see the cause."""
        me, loop = asyncio.current_task(), self._loop

        def cancel() -> None:
            if me and run.interrupter:  # else the job has ended since the signal
                me.cancel()

        def interrupt(cause: Interrupt) -> None:
            self.feed.ledger.mark(task.claim.ticket, CUT_SHORT)
            if asyncio.current_task(loop) is me:
                raise cause  # it blocks the loop, so no cancellation would reach it
            loop.call_soon_threadsafe(cancel)

        args, kwargs = task.payload.arguments()
        try:
            run.interrupter = interrupt
            value = await task.job.function(*args, **kwargs)
        except asyncio.CancelledError as cancelled:
            cause = run.cut_short or cancelled
            raise cause.with_traceback(cancelled.__traceback__) from None
        finally:
            run.interrupter = None
        run.raise_if_swallowed()
        return value
