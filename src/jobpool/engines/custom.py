"""`engine: module:function`: any loop, under the pool."""

import asyncio
import contextlib
import inspect
import pkgutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

from jobpool.config import ConfigError, GroupSettings
from jobpool.engines.custom_pauses import LOOK_EVERY, PauseReader, is_paused
from jobpool.integrations import telemetry
from jobpool.integrations.observed_job import ObservedJob
from jobpool.pool import engine as pool
from jobpool.pool.engine import Ending, Engine, Interrupt, JobAborted, JobTimeout, Shutdown, throw
from jobpool.queue.client import Client
from jobpool.queue.pauses import described
from jobpool.store import Stats

__all__ = ["CustomEngine", "Interrupt", "JobAborted", "JobTimeout", "Shutdown", "Worker"]


class Worker:
    """All that a custom loop sees of the pool."""

    def __init__(self, worker: pool.Worker) -> None:
        self._worker = worker
        self.queues, self.group = worker.queues, worker.group
        self.settings, self.burst = worker.settings, worker.burst

    @property
    def stopping(self) -> bool:
        return self._worker.stopping

    @property
    def paused(self) -> bool:
        return self._worker.paused or is_paused(self._worker.record)

    def is_paused(self, queue: str) -> bool:
        """Whether `jobpool pause` holds this one of its `queues`. `paused` is for all."""
        return is_paused(self._worker.record, queue)

    def ready(self) -> None:
        """Say that connections are made. Returns once this worker has one of its group's slots."""
        if not self._worker.is_ready:
            self._worker.ready()
            self.wait(0)  # which sets the title

    def proceed(self) -> bool:
        """Between jobs: waits out a pause, then says whether to take another."""
        self.ready()
        while self._worker.proceed():
            if not is_paused(self._worker.record):
                return True
            self.wait(LOOK_EVERY)
        return False

    def may_take(self) -> bool:
        """As `proceed`, without waiting."""
        return self._worker.may_take() and not is_paused(self._worker.record)

    @contextlib.contextmanager
    def busy(
        self,
        job: str,
        queue: str = "",
        *,
        interrupt: Callable[[Interrupt], None] = throw,
        id: str = "",
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[None]:
        """Mark a job as running. A timeout, USR1 or TERM's deadline raises an Interrupt in it.

        Where jobs overlap, pass an `interrupt` that ends this one. A signal handler calls it.
        `id` names the job in logs, events and spans; `headers` may hold its producer's trace.
        """
        self.ready()  # no job runs without a slot
        observed = ObservedJob(job, queue or self.group, id, headers or {})
        with telemetry.observing(observed), self._attempt(observed, interrupt):
            yield

    @contextlib.contextmanager
    def _attempt(self, job: ObservedJob, interrupt: Callable[[Interrupt], None]) -> Iterator[None]:
        failure: BaseException | None = None
        jobs, ending = self._worker.jobs, Ending.FAILED
        attempt = jobs.begin(job.name, job.queue, self.settings.timeout, None, str(job.id))
        try:
            attempt.on_interrupt = interrupt
            yield
            if interrupt is throw:
                attempt.raise_if_swallowed()
            ending = Ending.SUCCEEDED
        except Shutdown:
            ending = Ending.INTERRUPTED
            raise
        except Exception as error:
            attempt.on_interrupt = None
            if interrupt is throw and jobs.excuse_if_stopped(attempt, error):
                ending = Ending.INTERRUPTED
                attempt.raise_if_swallowed()
            failure = error
            raise
        except BaseException as error:
            failure = attempt.interrupt or (error if isinstance(error, Interrupt) else None)
            raise
        finally:
            attempt.on_interrupt = None
            if attempt.interrupt and interrupt is throw:
                jobs.kill_subprocesses(attempt)
            if failure and not isinstance(attempt.interrupt, Shutdown):
                line = telemetry.failure_line(job, failure)
                telemetry.report_failure(job, failure, line, final=True)
            jobs.end(attempt, ending)
            self.wait(0)

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> list[int]:
        """Sleep until there is an order, or something to read. Returns the readable descriptors."""
        return self._worker.wait(seconds, descriptors)

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once, from a signal handler, when this worker is asked to stop."""
        self._worker.on_stop(callback)


class CustomHousekeeping(pool.Housekeeping):
    """Passes on pauses, and tells telemetry of a job whose worker died."""

    def __init__(self, pauses: PauseReader) -> None:
        self._pauses = pauses

    def heartbeat(self, workers: Sequence[pool.WorkerIdentity]) -> float:
        return self._pauses.tell(workers)

    def recover(self, worker: pool.WorkerIdentity, death: pool.Death) -> Sequence[Ending]:
        """What becomes of the job is the loop's affair."""
        if worker.running and not death.blameless:
            job, error = ObservedJob(*worker.running), death.as_error()
            line = f"{job.name} lost its worker: {error}"
            telemetry.report_from_housekeeper(job, error, line, final=True)
        return ()


class CustomEngine(Engine):
    """Calls the user's function in each worker."""

    shows_queues = False

    def __init__(self, target: str, home: Client | None) -> None:
        self.target, self._pauses = target, PauseReader(home)
        try:
            self.function = pkgutil.resolve_name(target)
        except (AttributeError, ModuleNotFoundError, ValueError) as error:
            raise ConfigError(f"engine {target}: {error}") from None
        try:
            inspect.signature(self.function).bind("worker")
        except TypeError:
            raise ConfigError(f"engine {target} must be a function of one worker") from None

    def housekeeping(self, context: pool.Context) -> pool.Housekeeping:
        return CustomHousekeeping(self._pauses)

    def stats(self, groups: Mapping[str, GroupSettings]) -> Stats:
        return Stats(pauses=described(self._pauses.paused))

    def work(self, worker: pool.Worker) -> None:
        self._pauses.tell([worker.record])  # as the housekeeper may not have yet
        if inspect.iscoroutine(loop := self.function(Worker(worker))):
            asyncio.run(loop)
        if not worker.is_ready and not worker.stopping:
            raise ConfigError(f"engine {self.target} returned without calling worker.ready()")
        while worker.burst and worker.proceed():
            worker.drained(time.monotonic())  # in a burst, returning says that the work is done
            worker.wait(0.02)
