"""`async def` jobs: alone, or up to `concurrency` at a time on the worker's event loop.

Redis is spoken to from a thread, so that an outage holds up no running job. The fetcher is that
thread's during `_fetch` and the loop's at all other times; jobs touch only their own marks.

Any job may block the loop, and others must not wait for that. So the worker claims only when the
loop asks, a job counts as started only at its first step, and until then it is part of a prefetch,
which the housekeeper takes back if the loop stalls.
"""

import asyncio
import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

from jobpool.engines.claiming.in_flight import DONE, INTERRUPTED, WAITING
from jobpool.engines.claiming.standing_claims import StandingClaims
from jobpool.engines.idle import POLL
from jobpool.engines.native.event_loop import complete, end_work, new_event_loop
from jobpool.engines.native.executor import ClaimedJob, Executor
from jobpool.integrations import django, telemetry
from jobpool.pool.engine import Attempt, Dismissed, Interrupt
from jobpool.queue.claims import Claim, Outcome

ORDERS_CHECK = 1.0  # how long a worker without room goes without looking whether it has some
STALL_GRACE = 0.015  # added to a prefetch's time, since a healthy loop is often a little late
RENEW_EVERY = 0.005
UNOBSERVED = contextlib.nullcontext()


def can_share(claimed: ClaimedJob) -> bool:
    return claimed.job.is_async and not claimed.payload.meta.alone


class AsyncExecutor:
    """Runs async jobs on one loop for the worker's life, so that they may keep clients."""

    def __init__(self, executor: Executor, idle: StandingClaims) -> None:
        self.executor, self.idle = executor, idle
        self.fetcher, self.worker = executor.fetcher, executor.worker
        self._unreported: dict[asyncio.Future[Outcome | None], Claim] = {}
        self._refused: list[Claim] = []  # of the last claims, those that go back unstarted
        self._wakeup, self._wakeup_writer = os.pipe()  # ends the thread's wait
        self._connections = (
            django.around_async_job if executor.uses_django else contextlib.nullcontext
        )

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return new_event_loop()

    @cached_property
    def _thread(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(1, "jobpool-fetcher")

    def call(self, claimed: ClaimedJob, attempt: Attempt) -> Outcome | None:
        return complete(self._loop, self._execute(claimed, attempt, alone=True))

    def overlap(self, first: ClaimedJob, claims: list[Claim]) -> None:
        """Run these, and take more as there is room, until a moment when none is running."""
        complete(self._loop, self._overlap(first, claims))
        self.fetcher.in_flight.close_prefetch()

    async def _overlap(self, first: ClaimedJob, claims: list[Claim]) -> None:
        self._launch(first.claim, first)
        try:
            while True:
                for claim in claims:
                    self._launch(claim)
                await asyncio.sleep(0)  # each starts or is refused; the quickest also end
                left_for_others = self._give_back_refused()
                self._report()
                if not self._unreported:
                    return
                room = max(self.worker.room() - len(self._unreported), 0)
                if left_for_others:  # at once, and then leave it to a free worker for a while
                    claims = await self._fetch(0)
                    await self._until_one_ends(timeout=POLL)
                elif room or self.fetcher.has_news:
                    claims = await self._fetch(room)
                else:
                    claims = []
                    self.fetcher.in_flight.close_prefetch()
                    await self._until_one_ends(timeout=ORDERS_CHECK)
        except Dismissed:  # Redis is away, and this worker is to stop
            await asyncio.wait(self._unreported)
            self._report()

    def _launch(self, claim: Claim, started: ClaimedJob | None = None) -> None:
        async def start_and_run() -> Outcome | None:
            claimed = started or self._start(claim)
            if claimed is None:
                self._refused.append(claim)
                del self._unreported[job]
            if not isinstance(claimed, ClaimedJob):
                return claimed
            job.set_name(claimed.job.name)
            attempt = self.executor.begin(claimed)
            with telemetry.observing(claimed.observed()) if telemetry.active else UNOBSERVED:
                outcome = await self._execute(claimed, attempt, alone=False)
            self.executor.end(attempt, outcome)
            if outcome is None or outcome.follows_from_success:
                self.fetcher.in_flight.mark(claim.ticket, DONE)  # the next job may kill the worker
            return outcome

        job = self._loop.create_task(start_and_run())
        self._unreported[job] = claim

    def _start(self, claim: Claim) -> ClaimedJob | Outcome | None:
        """None if the job must go back, as then must those behind it: it has to run alone, it has
        been recalled, or the worker may take no more."""
        if self._refused or not (
            self.worker.may_take() and self.fetcher.in_flight.start(claim.ticket)
        ):
            return None
        claimed = self.executor.read(claim)
        if isinstance(claimed, Outcome) or can_share(claimed):
            return claimed
        self.fetcher.in_flight.mark(claim.ticket, WAITING)
        return None

    def _give_back_refused(self) -> bool:
        """Returns whether there were any that this worker should not claim again at once."""
        refused, self._refused = self._refused, []
        self.fetcher.give_back(refused)
        return bool(refused) and not self.fetcher.in_flight.is_recalled(refused[0].ticket)

    def _report(self) -> None:
        """Hand the fetcher what has ended, for its next claim."""
        for job in [job for job in self._unreported if job.done()]:
            self.fetcher.note(self._unreported.pop(job), job.result())

    async def _until_one_ends(
        self, *others: asyncio.Future[Any], timeout: float | None = None
    ) -> None:
        awaited = [*self._unreported, *others]
        await asyncio.wait(awaited, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)

    async def _fetch(self, want: int) -> list[Claim]:
        """One claim. If jobs are wanted and there is none, watch for one until a job here ends."""
        self.fetcher.open_prefetch(want, STALL_GRACE)
        step = self._loop.run_in_executor(self._thread, self.fetcher.claim, want)
        while not step.done():  # a slow Redis is no stalled loop
            await asyncio.wait([step], timeout=RENEW_EVERY)
            self.fetcher.in_flight.renew_prefetch(STALL_GRACE)
        if claims := step.result():
            return claims
        self.fetcher.in_flight.close_prefetch()
        if want and not any(job.done() for job in self._unreported):
            await self._await_work()
        return []

    async def _await_work(self) -> None:
        wait = self.idle.wait_without_claiming
        watching = self._loop.run_in_executor(self._thread, wait, self._wakeup)
        await self._until_one_ends(watching)
        if not watching.done():
            os.write(self._wakeup_writer, b".")
            await asyncio.wait([watching])
            os.read(self._wakeup, 1)
        watching.result()

    async def _execute(
        self, claimed: ClaimedJob, attempt: Attempt, *, alone: bool
    ) -> Outcome | None:
        executor, spawned = self.executor, self.worker.jobs.work_of(attempt)
        spawned.own_this_task()
        value = None  # if a hook swallows the job's exception
        try:
            async with self._connections():
                with executor.around(claimed) if executor.hooks else contextlib.nullcontext():
                    try:
                        value = await self._interruptibly(claimed, attempt)
                    finally:
                        if attempt.interrupt:
                            if alone:  # also those that its threads started, and wait for
                                self.worker.jobs.kill_subprocesses(attempt)
                            await end_work(spawned)
        except BaseException as error:
            return executor.raised(claimed, attempt, error)
        return executor.returned(claimed, attempt, value)

    async def _interruptibly(self, claimed: ClaimedJob, attempt: Attempt) -> Any:
        """The job sees a cancellation. Its hooks and its record see the cause."""
        me, loop = asyncio.current_task(), self._loop

        def cancel() -> None:
            if me and attempt.on_interrupt:  # else the job has ended since the signal
                me.cancel(attempt.interrupt)

        def interrupt(cause: Interrupt) -> None:
            self.fetcher.in_flight.mark(claimed.claim.ticket, INTERRUPTED)
            if asyncio.current_task(loop) is me:
                raise cause  # it blocks the loop, so no cancellation would reach it
            loop.call_soon_threadsafe(cancel)

        try:
            attempt.on_interrupt = interrupt
            value = await claimed.call()
        except asyncio.CancelledError as cancelled:
            cause = attempt.interrupt or cancelled
            raise cause.with_traceback(cancelled.__traceback__) from None
        finally:
            attempt.on_interrupt = None
        attempt.raise_if_swallowed()
        return value
