"""A native worker's loop."""

from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.claiming.loop import Loop
from jobpool.engines.native.async_executor import STALL_GRACE, AsyncExecutor, can_share
from jobpool.engines.native.executor import ClaimedJob, Executor
from jobpool.queue.app import App
from jobpool.queue.claims import Claim, Outcome


class NativeLoop(Loop[ClaimedJob]):
    """Calls an App's jobs, and hands async ones that may overlap to the event loop."""

    def __init__(self, app: App, fetcher: Fetcher) -> None:
        super().__init__(fetcher)
        self.executor = Executor(fetcher, app)
        self.async_executor = AsyncExecutor(self.executor, self.idle)
        self.overlaps = self.worker.settings.concurrency > 1

    def read(self, claim: Claim) -> ClaimedJob | Outcome:
        return self.executor.read(claim)

    def run_alone(self, job: ClaimedJob) -> Outcome | None:
        call = self.async_executor.call if job.job.is_async else self.executor.call_plain
        return self.executor.run_alone(job, call)

    def overlap(self, job: ClaimedJob, rest: list[Claim]) -> int:
        if not can_share(job):
            return 0
        if rest:
            self.fetcher.open_prefetch(grace=STALL_GRACE)
        room = max(self.worker.room(), 1)
        self.fetcher.give_back(rest[room - 1 :])
        self.async_executor.overlap(job, rest[: room - 1])
        return self.worker.settings.concurrency
