"""One RQ job under the pool's eye: on the scoreboard, within its time, and open to interruption."""

import math
import os
import signal
import time
from collections.abc import Callable
from typing import Any, NoReturn

from rq import Queue, Retry
from rq.exceptions import DeserializationError
from rq.timeouts import JobTimeoutException

from jobpool.engines.rq.ledger import ENDING, age
from jobpool.engines.rq.station import AWAY, RETRY
from jobpool.pool.log import Outage
from jobpool.pool.row import Ending, Verdict
from jobpool.pool.subprocesses import kill_group
from jobpool.pool.worker.job_process import kill_subprocesses
from jobpool.pool.worker.life import run_fork_hooks
from jobpool.pool.worker.runs import JobAborted, JobTimeout, Shutdown, interrupt_for, throw
from jobpool.pool.worker.worker import Worker


class WorkerLost(Exception):
    """Each worker that the job was delivered to has died under it."""


DOOMS: dict[str, type[BaseException]] = {
    WorkerLost.__name__: WorkerLost,
    JobAborted.__name__: JobAborted,
    JobTimeout.__name__: JobTimeoutException,
}


class Attempt:
    def __init__(self, worker: Worker, job: Any, queue: str, doom: str) -> None:
        self.worker, self.job, self._doom = worker, job, doom
        self.horse = 0
        self.begun = False  # whether the worker class has passed the job on to RQ
        limit = worker.settings.timeout
        if limit and job.timeout in (None, Queue.DEFAULT_TIMEOUT):  # RQ stamps that on every job
            job.timeout = math.ceil(limit)
        # Unnamed as yet: the name comes with unpickling, which belongs in the job's own process.
        waited = age(job.enqueued_at) if job.enqueued_at else None
        self.run = worker.runs.begin("", queue, None, waited)

    def supervise(self, execute: Callable[[], object]) -> None:
        """Around RQ's `execute_job`, in the worker."""
        row, perform = self.worker.row, self.job.perform
        self.job.perform = lambda: self._perform(perform)
        try:
            execute()
        except Shutdown:
            pass  # the horse gave the job back, and then died of the outage
        except BaseException as error:
            self.record(Ending.INTERRUPTED if isinstance(error, AWAY) else Ending.FAILED)
            raise
        finally:
            del self.job.perform
            ending = Ending(row.memo[ENDING])
            if self.horse and ending and row.due_verdict(time.monotonic(), self.run.started, 0):
                kill_group(self.horse)
            self.worker.runs.end(self.run, ending)

    def record(self, ending: Ending) -> None:
        self.worker.row.memo[ENDING] = ending

    def give_back(self) -> NoReturn:
        self.job._failure_callback = None
        self.record(Ending.INTERRUPTED)
        raise interrupt_for(Verdict.SHUTDOWN, 0)

    def escape_if_shut_down(self) -> None:
        """RQ takes whatever a job raises for its failure. This one is only to go back."""
        given_back = self.worker.row.memo[ENDING] == Ending.INTERRUPTED
        if given_back or isinstance(self.run.cut_short, Shutdown):
            self.give_back()

    def _perform(self, perform: Callable[[], object]) -> object:
        """Around the job's function, in whichever process runs it."""
        job, run, row = self.job, self.run, self.worker.row
        self._show_name()
        # RQ raises the timeout. The deadline is for the housekeeper, should that not end the job.
        timeout = job.timeout or Queue.DEFAULT_TIMEOUT
        row.deadline = time.monotonic() + timeout if timeout > 0 else 0
        try:
            run.interrupter = throw
            self.worker.runs.interrupt_due()
            if os.getpid() != self.worker.pid:
                run_fork_hooks(self.worker)
            if self._doom:
                self._fail_as_doomed()
            result = perform()
            run.raise_if_swallowed()
        except BaseException as error:
            run.interrupter = None
            if run.cut_short or isinstance(error, JobTimeoutException):
                kill_subprocesses(self.worker, run)
            self.escape_if_shut_down()
            if run.cut_short:
                job.retries_left = 0
            raise
        finally:
            run.interrupter, row.deadline = None, 0
            signal.alarm(0)  # RQ's timeout, which is for the job and not for the wait
            if row.memo[ENDING] != Ending.INTERRUPTED:
                self._await_redis()
        if isinstance(result, Retry):
            self.record(Ending.RETRIED)
        return result

    def _await_redis(self) -> None:
        """RQ tries once to record an outcome, and a job without one would run again."""
        row, outage = self.worker.row, Outage(f"recording RQ job {self.job.id!r}")
        while True:
            try:
                # It changes nothing, but a server that is full or read-only refuses it.
                self.job.connection.setrange(f"{self.job.redis_job_namespace_prefix}:", 0, "")
                return outage.ended()
            except AWAY as error:
                outage.began(error)
            if row.stop:
                row.give_up_within(row.shutdown_timeout)
            if 0 < row.stop_by <= time.monotonic():
                self.give_back()
            time.sleep(RETRY)

    def _show_name(self) -> None:
        try:
            name = self.job.func_name
        except DeserializationError:
            name = "unreadable"
        self.worker.runs.rename(self.run, name)

    def _fail_as_doomed(self) -> None:
        """From here, so that callbacks, handlers and dependents see a failure like any other."""
        name, _, message = self._doom.partition(": ")
        if name != JobTimeout.__name__:
            self.job.retries_left = 0
        raise DOOMS[name](message)
