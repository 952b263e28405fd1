"""One attempt at an RQ job: on the scoreboard, within its time, and open to interruption."""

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
from rq.timeouts import JobTimeoutException

from jobpool.engines.faults import backoff
from jobpool.engines.rq import app_code, reporting
from jobpool.engines.rq.claims import ENDING, age
from jobpool.engines.rq.client import Fenced, NoRetry
from jobpool.engines.rq.fetcher import Fetcher
from jobpool.engines.rq.server import AWAY, RETRY, unless_away
from jobpool.integrations import django
from jobpool.pool.engine import Ending, JobAborted, JobTimeout, Shutdown, throw, with_backtrace
from jobpool.pool.log import Outage, log
from jobpool.pool.processes import kill_group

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
    """Wraps RQ's own steps for one job, in the worker and in its work horse."""

    def __init__(self, fetcher: Fetcher, job: Any, queue: str, failure: str) -> None:
        self.fetcher, self.job, self._failure = fetcher, job, failure
        self.worker = worker = fetcher.worker
        self.horse = 0
        self.begun = False  # whether the worker class has passed the job on to RQ
        self._new_function = fetcher.parameters.first_sight(job.description)
        limit = worker.settings.timeout
        if limit and job.timeout in (None, Queue.DEFAULT_TIMEOUT):  # RQ stamps that on every job
            job.timeout = math.ceil(limit)
        # Unnamed as yet: the name comes with unpickling, which belongs in the job's own process.
        waited = age(job.enqueued_at) if job.enqueued_at else None
        self.attempt = worker.jobs.begin("", queue, None, waited, job.id)

    def supervise(self, execute: Callable[[], object]) -> None:
        """Around RQ's `execute_job`, in the worker."""
        fetcher, perform = self.fetcher, self.job.perform
        self.job.perform = lambda: self._perform(perform)
        self.job.heartbeat = partial(unless_away, self.job.heartbeat)  # RQ would fail the job
        try:
            with fetcher.server.fence.requiring(partial(fetcher.claims.still_held, fetcher.name)):
                execute()
        except Shutdown:
            pass  # the horse gave the job back, and then died of the outage
        except AWAY as error:
            self.record(Ending.INTERRUPTED)
            self.worker.cause = str(error)
            fetcher.server.reconnect()
        except BaseException:
            self.record(Ending.FAILED)
            raise
        finally:
            del self.job.perform, self.job.heartbeat
            # RQ forgets an execution only along with an outcome, which a job that goes back lacks.
            getattr(fetcher.rq_worker, "executions", {}).clear()
            fetcher.rq_worker.execution = None
            if self.horse and self.ending and self.worker.jobs.is_ordered_to_end(self.attempt):
                kill_group(self.horse)
            elif self.horse:
                self.worker.adopt_group(self.horse)
            self.worker.jobs.end(self.attempt, self.ending, is_new=not self._failure)

    @property
    def ending(self) -> Ending:
        return Ending(self.worker.record.scratch[ENDING])

    def record(self, ending: Ending) -> None:
        self.worker.record.scratch[ENDING] = ending

    def give_back(self) -> NoReturn:
        self.job._failure_callback = None
        self.record(Ending.INTERRUPTED)
        raise Shutdown("the job goes back to its queue")

    def escape_if_shut_down(self) -> None:
        """RQ takes whatever a job raises for its failure. This one is only to go back."""
        given_back = self.ending is Ending.INTERRUPTED
        if given_back or isinstance(self.attempt.interrupt, Shutdown):
            self.give_back()

    def store_outcome(self, store: Callable[[], object]) -> None:
        """Call RQ's `store` until Redis has the outcome. RQ alone would try once."""
        job, fetcher = self.job, self.fetcher
        before = [(owner, dict(vars(owner))) for owner in (job, fetcher.rq_worker)]
        outage = Outage(f"recording RQ job {job.id!r}")
        refusals, wait = 0, 0.0
        for _ in self.worker.until_stop_deadline():
            NoRetry.last_error = None
            unless_away(store)
            if not (error := NoRetry.last_error):
                break
            outage.began(error)
            lacking = self._through_outage(partial(fetcher.claims.lacks_outcome, fetcher.name))
            if lacking is None:
                log.warning("RQ job %.200r was taken back, so its outcome is dropped", job.id)
                return
            if not lacking:
                self._through_outage(self._enqueue_dependents)
                break
            if "maxmemory" in str(error):  # Redis may be full again just after each probe
                time.sleep(wait := backoff(wait))
            elif (refusals := refusals + 1) == MOST_STORES:
                return  # Redis refuses this very outcome, and the job goes back
            for owner, attributes in before:  # such as the retries left
                vars(owner).update(attributes)
        else:
            self.give_back()
        outage.ended()

    @property
    def is_stopped(self) -> bool:
        """Whether RQ's stop command has come for this job."""
        return bool(self.fetcher.rq_worker._stopped_job_id == self.job.id)

    @property
    def is_retried(self) -> bool:
        """Whether the job, which has failed, will run again. RQ may have counted that already."""
        return self.ending is Ending.RETRIED or bool(self.job.retries_left and not self.is_stopped)

    def run_stopped_callback(self) -> None:
        """RQ does that only when it has killed a work horse."""
        job, limit = self.job, self.fetcher.rq_worker.death_penalty_class
        try:
            if callback := getattr(job, "stopped_callback", None):  # RQ 1.13 has none
                with limit(job.stopped_callback_timeout, JobTimeoutException, job_id=job.id):
                    callback(job, job.connection)
        except Exception:
            log.exception("the on_stopped callback of RQ job %r failed", job.id)

    def _perform(self, perform: Callable[[], object]) -> object:
        """Around the job's function, in whichever process runs it."""
        job, attempt, jobs = self.job, self.attempt, self.worker.jobs
        client = self.fetcher.server.apps_client
        jobs.rename(attempt, reporting.name_of(job))
        jobs.enforce_timeout(job.timeout or Queue.DEFAULT_TIMEOUT)
        try:
            attempt.on_interrupt = throw
            jobs.interrupt_due()
            if os.getpid() != self.worker.pid:
                self._run_fork_hooks()
            self.worker.cause = ""
            if self._failure:
                self._raise_pending_failure()
            with django.around_job(attempt) if django.in_use() else contextlib.nullcontext():
                result = app_code.perform(client, job, perform)
            attempt.raise_if_swallowed()
        except BaseException as error:
            attempt.on_interrupt = None
            if not isinstance(error, JobTimeoutException):
                jobs.excuse_if_stopped(attempt, error)
            if attempt.interrupt or isinstance(error, JobTimeoutException):
                jobs.kill_subprocesses(attempt)
            self.escape_if_shut_down()
            if attempt.interrupt:
                job.retries_left = 0
            if self.is_stopped:
                job._failure_callback = None
            raise
        finally:
            attempt.on_interrupt = None
            jobs.enforce_timeout(0)
            signal.alarm(0)  # RQ's timeout, which is for the job and not for the wait
            if self.ending is not Ending.INTERRUPTED and self._new_function:
                self.fetcher.parameters.publish(self._new_function)
            if self.ending is not Ending.INTERRUPTED and _has_callbacks(job):
                app_code.wrap_callbacks(client, job, "success", "failure")
                self._await_redis()
        if isinstance(result, Retry):
            self.record(Ending.RETRIED)
        return result

    def _run_fork_hooks(self) -> None:
        """Their failure is not the job's."""
        try:
            self.worker.run_fork_hooks()
        except Exception:
            self.worker.cause = f"an after_fork hook failed: {traceback.format_exc()}"
            self.give_back()

    def _await_redis(self) -> None:
        """Callbacks run once and may use Redis, so they wait out an outage."""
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
        for _ in self.worker.until_stop_deadline():
            self.fetcher.server.reconnect()
            try:
                self._probe()
                return step()
            except Fenced:
                break
            except AWAY:
                time.sleep(RETRY)
        return self.give_back()

    def _enqueue_dependents(self) -> None:
        """What follows an outcome in RQ, and was skipped if the outcome's reply was lost."""
        for name in {self.job.origin, *self.fetcher.server.queue_names()}:
            queue = self.fetcher.server.queue(name)
            if name == self.job.origin and self.job._status in ("finished", "failed"):
                queue.enqueue_dependents(self.job)
            if hasattr(queue, "ready_job_registry"):  # RQ 3 moves them there first
                queue.ready_job_registry.cleanup()

    def _raise_pending_failure(self) -> None:
        """From here, so that callbacks, handlers and dependents see a failure like any other."""
        headline, *backtrace = self._failure.split("\n")
        name, _, message = headline.partition(": ")
        if name != JobTimeout.__name__:
            self.job.retries_left = 0
        raise with_backtrace(PENDING_FAILURES[name](message), backtrace)


def _has_callbacks(job: Any) -> bool:
    return bool(job._success_callback_name or job._failure_callback_name)
