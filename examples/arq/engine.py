"""arq's worker as a jobpool engine. Copy this file, and import your own WorkerSettings."""

import asyncio

import arq
from arq.worker import get_kwargs
from tasks import WorkerSettings

from jobpool.engines.custom import Interrupt, Shutdown, Worker


def run(worker: Worker) -> None:
    (queue,) = worker.queues  # an arq worker serves one queue
    options = get_kwargs(WorkerSettings) | {
        "queue_name": queue,
        "max_jobs": worker.settings.concurrency,
        "burst": worker.burst,
        "handle_signals": False,  # they are the pool's
    }
    PooledWorker(worker, **options).run()


class PooledWorker(arq.Worker):
    def __init__(self, worker, **options):
        super().__init__(**options)
        self.worker, self.app_startup = worker, self.on_startup
        self.on_startup = self.get_ready
        for function in self.functions.values():
            function.coroutine = self.watched(function.name, function.coroutine)

    async def get_ready(self, ctx):
        if self.app_startup:
            await self.app_startup(ctx)
        self.worker.ready()

    async def start_jobs(self, job_ids):
        # `proceed` blocks during a pause, so it is only for when nothing runs.
        if self.worker.may_take() if self.tasks else self.worker.proceed():
            await super().start_jobs(job_ids)
        elif not self.tasks:
            self.main_task.cancel()

    def watched(self, name, coroutine):
        async def call(*args, **kwargs):
            task, interrupts = asyncio.current_task(), []

            def cancel(interrupt):
                interrupts.append(interrupt)
                self.loop.call_soon_threadsafe(task.cancel)

            try:
                with self.worker.busy(name, self.queue_name, interrupt=cancel):
                    try:
                        return await coroutine(*args, **kwargs)
                    except asyncio.CancelledError as cancelled:
                        raise (interrupts or [cancelled])[0] from None
            except Shutdown:
                raise asyncio.CancelledError from None  # arq runs such a job again
            except Interrupt as interrupt:
                raise RuntimeError(interrupt) from None  # and records this as a failure

        return call
