"""One RQ job under the pool's eye: on the scoreboard, within its time, and open to interruption."""

import contextlib
import math
import os
import signal
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from rq import Queue, Retry
from rq.exceptions import DeserializationError
from rq.timeouts import JobTimeoutException

from jobpool.engines.rq.claims import ENDING, age
from jobpool.engines.rq.client import NoRetry
from jobpool.engines.rq.fetcher import Fetcher
from jobpool.engines.rq.server import AWAY, RETRY, unless_away
from jobpool.pool.log import Outage
from jobpool.pool.subprocesses import kill_group
from jobpool.pool.worker.job_process import kill_subprocesses
from jobpool.pool.worker.main import run_fork_hooks
from jobpool.pool.worker.running_jobs import JobAborted, JobTimeout, Shutdown, interrupt_for, throw
from jobpool.pool.worker_state import Ending, StopReason

T = TypeVar("T")

MOST_STORES = 10


class WorkerLost(Exception):
    """Each worker that the job was delivered to has died under it."""


PENDING_FAILURES: dict[str, type[BaseException]] = {
    WorkerLost.__name__: WorkerLost,
    JobAborted.__name__: JobAborted,
    JobTimeout.__name__: JobTimeoutException,
}


class Executor:
    def __init__(self, fetcher: Fetcher, job: Any, queue: str, doom: str) -> None:
        self.fetcher, self.job, self._doom = fetcher, job, doom
        self.worker = worker = fetcher.worker
        self.horse = 0
        self.begun = False  # whether the worker class has passed the job on to RQ
        limit = worker.settings.timeout
        if limit and job.timeout in (None, Queue.DEFAULT_TIMEOUT):  # RQ stamps that on every job
            job.timeout = math.ceil(limit)
        # Unnamed as yet: the name comes with unpickling, which belongs in the job's own process.
        waited = age(job.enqueued_at) if job.enqueued_at else None
        self.attempt = worker.running_jobs.begin("", queue, None, waited)

    def supervise(self, execute: Callable[[], object]) -> None:
        """Around RQ's `execute_job`, in the worker."""
        row, perform = self.worker.row, self.job.perform
        self.job.perform = lambda: self._perform(perform)
        self.job.heartbeat = partial(unless_away, self.job.heartbeat)  # RQ would fail the job
        try:
            execute()
        except Shutdown:
            pass  # the horse gave the job back, and then died of the outage
        except AWAY as error:
            self.record(Ending.INTERRUPTED)
            self.worker.held_up(error)
            self.fetcher.server.reconnect()
            self.fetcher.rq_worker.execution = None
        except BaseException:
            self.record(Ending.FAILED)
            raise
        finally:
            del self.job.perform, self.job.heartbeat
            ending = self.ending
            if (
                self.horse
                and ending
                and row.due_stop_reason(time.monotonic(), self.attempt.started, 0)
            ):
                kill_group(self.horse)
            self.worker.running_jobs.end(self.attempt, ending)

    @property
    def ending(self) -> Ending:
        return Ending(self.worker.row.scratch[ENDING])

    def record(self, ending: Ending) -> None:
        self.worker.row.scratch[ENDING] = ending

    def give_back(self) -> NoReturn:
        self.job._failure_callback = None
        self.record(Ending.INTERRUPTED)
        raise interrupt_for(StopReason.SHUTDOWN, 0)

    def escape_if_shut_down(self) -> None:
        """RQ takes whatever a job raises for its failure. This one is only to go back."""
        given_back = self.worker.row.scratch[ENDING] == Ending.INTERRUPTED
        if given_back or isinstance(self.attempt.interrupt, Shutdown):
            self.give_back()

    def store_outcome(self, store: Callable[[], object]) -> None:
        """Call RQ's `store` until Redis has the outcome. RQ alone would try once."""
        job, fetcher = self.job, self.fetcher
        before = [(owner, dict(vars(owner))) for owner in (job, fetcher.rq_worker)]
        outage = Outage(f"recording RQ job {job.id!r}")
        for _ in range(MOST_STORES):  # then Redis refuses this very outcome, and the job goes back
            NoRetry.last_error = None
            unless_away(store)
            if not NoRetry.last_error:
                break
            outage.began(NoRetry.last_error)
            if not self._through_outage(partial(fetcher.claims.lacks_outcome, fetcher.name)):
                self._through_outage(self._enqueue_dependents)
                break
            for owner, attributes in before:  # such as the retries left
                vars(owner).update(attributes)
        else:
            return
        outage.ended()

    def _perform(self, perform: Callable[[], object]) -> object:
        """Around the job's function, in whichever process runs it."""
        job, attempt, row = self.job, self.attempt, self.worker.row
        self._show_name()
        # RQ raises the timeout. The deadline is for the housekeeper, should that not end the job.
        timeout = job.timeout or Queue.DEFAULT_TIMEOUT
        row.deadline = time.monotonic() + timeout if timeout > 0 else 0
        try:
            attempt.on_interrupt = throw
            self.worker.running_jobs.interrupt_due()
            if os.getpid() != self.worker.pid:
                self._run_fork_hooks()
            self.worker.held_up(None)
            if self._doom:
                self._raise_pending_failure()
            job.connection = self.fetcher.server.apps_client
            result = perform()
            attempt.raise_if_swallowed()
        except BaseException as error:
            attempt.on_interrupt = None
            if not isinstance(error, JobTimeoutException):
                self.worker.running_jobs.excuse_if_stopped(attempt, error)
            if attempt.interrupt or isinstance(error, JobTimeoutException):
                kill_subprocesses(self.worker, attempt)
            self.escape_if_shut_down()
            if attempt.interrupt:
                job.retries_left = 0
            raise
        finally:
            attempt.on_interrupt, row.deadline = None, 0
            job.connection = self.fetcher.rq_worker.connection
            signal.alarm(0)  # RQ's timeout, which is for the job and not for the wait
            if row.scratch[ENDING] != Ending.INTERRUPTED and _has_callbacks(job):
                self._await_redis()
        if isinstance(result, Retry):
            self.record(Ending.RETRIED)
        return result

    def _run_fork_hooks(self) -> None:
        """Their failure is not the job's."""
        try:
            run_fork_hooks(self.worker)
        except Exception:
            self.worker.held_up(f"an after_fork hook failed: {traceback.format_exc()}")
            self.give_back()

    def _await_redis(self) -> None:
        """Callbacks run once and are given RQ's connection, so they wait out an outage."""
        outage = Outage(f"recording RQ job {self.job.id!r}")
        try:
            self._probe()
        except AWAY as error:
            outage.began(error)
            self._through_outage(outage.ended)

    def _probe(self) -> None:
        """A write that changes nothing, but that a full or read-only server refuses."""
        self.job.connection.setrange(f"{self.job.redis_job_namespace_prefix}:", 0, "")

    def _through_outage(self, step: Callable[[], T]) -> T:
        """Call `step` once Redis takes writes. A stop allows that `shutdown_timeout` at most."""
        row = self.worker.row
        while True:
            self.fetcher.server.reconnect()
            with contextlib.suppress(*AWAY):
                self._probe()
                return step()
            if row.stop:
                row.give_up_within(row.shutdown_timeout)
            if 0 < row.stop_by <= time.monotonic():
                self.give_back()
            time.sleep(RETRY)

    def _enqueue_dependents(self) -> None:
        """What follows an outcome in RQ, and was skipped if the outcome's reply was lost."""
        for name in {self.job.origin, *self.fetcher.server.queue_names()}:
            queue = self.fetcher.server.queue(name)
            if name == self.job.origin and self.job._status in ("finished", "failed"):
                queue.enqueue_dependents(self.job)
            if hasattr(queue, "ready_job_registry"):  # RQ 3 moves them there first
                queue.ready_job_registry.cleanup()

    def _show_name(self) -> None:
        try:
            name = self.job.func_name
        except DeserializationError:
            name = "unreadable"
        self.worker.running_jobs.rename(self.attempt, name)

    def _raise_pending_failure(self) -> None:
        """From here, so that callbacks, handlers and dependents see a failure like any other."""
        name, _, message = self._doom.partition(": ")
        if name != JobTimeout.__name__:
            self.job.retries_left = 0
        raise PENDING_FAILURES[name](message)


def _has_callbacks(job: Any) -> bool:
    return bool(job._success_callback_name or job._failure_callback_name)
