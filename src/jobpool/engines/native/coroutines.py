"""`async def` jobs: alone, or up to `concurrency` at a time on the worker's event loop."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib import import_module

from jobpool.engines.native.attempt import Attempts, Task
from jobpool.engines.native.event_loop import EventLoop, kill_noted_subprocesses, note_subprocesses
from jobpool.engines.native.ledger import CUT_SHORT, DONE
from jobpool.engines.native.watch import POLL, Watch
from jobpool.pool.worker.runs import Interrupt, Run
from jobpool.pool.worker.worker import Dismissed
from jobpool.queue.outcome import Claim, Outcome


def can_share(task: Task | Outcome) -> bool:
    return isinstance(task, Task) and task.job.is_async and not task.payload.meta.alone


class Coroutines:
    """The loop lasts as long as the worker, so jobs may keep clients that are bound to it."""

    def __init__(self, attempts: Attempts, watch: Watch) -> None:
        self.attempts, self.watch = attempts, watch
        self.feed, self.worker = attempts.feed, attempts.worker
        self._running: set[asyncio.Task[None]] = set()
        self._finished: list[tuple[Claim, Outcome | None]] = []
        self._bell, self._bell_pull = os.pipe()  # ends the thread's watch when a job finishes
        os.set_blocking(self._bell, False)
        os.set_blocking(self._bell_pull, False)
        self._watching = False
        uses_django = attempts.close_old_connections is not None
        self._connections = _own_django_connections if uses_django else contextlib.nullcontext

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return EventLoop()

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        """Redis is spoken to from here, so that an outage holds up no running job."""
        return ThreadPoolExecutor(1, "jobpool-feed")

    def call(self, task: Task, run: Run) -> Outcome | None:
        return self._loop.run_until_complete(self._attempt(task, run))

    def overlap(self, first: Task, claims: list[Claim]) -> None:
        """Run these, and take more as there is room, until a moment when none is running."""
        self._loop.run_until_complete(self._overlap(first, claims))

    async def _overlap(self, first: Task, claims: list[Claim]) -> None:
        self._launch(first)
        try:
            while True:
                making_way = not self._launch_all(claims)
                await asyncio.sleep(0)  # the quickest end here, and share the next step
                room = 0 if making_way else self.worker.room() - len(self._running)
                if not (room > 0 or making_way or self._finished):
                    await asyncio.wait(self._running, timeout=1, return_when="FIRST_COMPLETED")
                    claims = []
                    continue
                self._report()
                if not self._running:
                    return
                claims = await self._fetch(max(room, 0))
                if making_way and self._running:
                    await asyncio.wait(self._running, timeout=POLL, return_when="FIRST_COMPLETED")
        except Dismissed:  # Redis is away, and this worker is to stop
            await asyncio.gather(*self._running)
            self._report()

    def _launch_all(self, claims: list[Claim]) -> bool:
        """False if one must run alone. It goes back, for a worker that is free or for later."""
        for index, claim in enumerate(claims):
            if not (self.worker.may_take() and self.feed.ledger.start(claim.ticket)):
                self.feed.give_back(claims[index:])
                return False
            task = self.attempts.read(claim)
            if isinstance(task, Outcome):
                self._finished.append((claim, task))
            elif can_share(task):
                self._launch(task)
            else:
                self.feed.give_back(claims[index:])
                return False
        return True

    def _launch(self, task: Task) -> None:
        run = self.attempts.begin(task)

        async def attempt() -> None:
            note_subprocesses()
            outcome = await self._attempt(task, run)
            if run.cut_short:
                kill_noted_subprocesses()
            self.attempts.end(run, outcome)
            if outcome is None or outcome.follows_from_success:
                self.feed.ledger.mark(task.claim.ticket, DONE)  # the next job may kill the worker
            self._finished.append((task.claim, outcome))
            self._running.discard(running)
            if self._watching:
                self._watching = False
                os.write(self._bell_pull, b".")

        running = self._loop.create_task(attempt(), name=task.job.name)
        self._running.add(running)

    def _report(self) -> None:
        while self._finished:
            self.feed.note(*self._finished.pop(0))

    async def _fetch(self, want: int) -> list[Claim]:
        def fetch() -> list[Claim]:
            claims = self.feed.claim(want)
            if claims or not want:
                return claims
            return self.watch.wait(self._bell) or self.feed.claim(0)

        self._watching = True
        try:
            return await self._loop.run_in_executor(self._thread, fetch)
        finally:
            self._watching = False
            with contextlib.suppress(BlockingIOError):
                os.read(self._bell, 64)

    async def _attempt(self, task: Task, run: Run) -> Outcome | None:
        me, loop = asyncio.current_task(), self._loop

        def interrupt(cause: Interrupt) -> None:
            self.feed.ledger.mark(task.claim.ticket, CUT_SHORT)
            if asyncio.current_task(loop) is me:
                raise cause  # it blocks the loop, so no cancellation would reach it
            loop.call_soon_threadsafe(lambda: run.interrupter and me and me.cancel())

        args, kwargs = task.payload.arguments()
        value, attempts = None, self.attempts  # None stays if a hook swallows the job's exception
        try:
            async with self._connections():
                with attempts.around(task) if attempts.hooks else contextlib.nullcontext():
                    try:
                        run.interrupter = interrupt
                        value = await task.job.function(*args, **kwargs)
                    except asyncio.CancelledError as cancelled:
                        cause = run.cut_short or cancelled
                        raise cause.with_traceback(cancelled.__traceback__) from None
                    finally:
                        run.interrupter = None
        except BaseException as error:
            return attempts.raised(task, run, error)
        return attempts.returned(task, run, value)


@contextlib.asynccontextmanager
async def _own_django_connections() -> AsyncIterator[None]:
    """A thread for the job's ORM calls, as Django gives a request. In the shared one, the end of
    one job would close the connection under another's cursor."""
    sync, db = import_module("asgiref.sync"), import_module("django.db")
    async with sync.ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync.sync_to_async(db.connections.close_all)()
