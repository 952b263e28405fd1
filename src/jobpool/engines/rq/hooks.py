"""The methods that the pool puts in front of an RQ worker's class, and of its queue class.

Signatures differ between RQ's versions, so what a hook does not need it passes on unseen.
"""

import contextlib
import os
import random
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from rq.command import parse_payload

from jobpool.engines.rq import app_code, reporting
from jobpool.engines.rq.compat import OVERLAPS, PERFORM_PERSISTS, unhookable
from jobpool.engines.rq.executor import Executor
from jobpool.engines.rq.fetcher import Dequeued, Fetcher
from jobpool.engines.rq.server import AWAY, unless_away
from jobpool.integrations import telemetry
from jobpool.pool.engine import Ending, Shutdown, WorkerDied, describe_exit, with_backtrace
from jobpool.pool.processes import forking, prepare_exit, signals_blocked

# RQ's cleanup fails a started job whose heartbeat has expired. This lets a pool get there first.
RESERVED = 7 * 86400

Theirs: Any = object  # the class that comes next, which is known only once the worker is built


def install_hooks(fetcher: Fetcher) -> Any:
    """Fit the hooks to a worker that exists already, as one from a factory does."""
    rq_worker = fetcher.rq_worker

    def fitted(hooks: type, theirs: type) -> type:
        return type(theirs.__name__, (hooks, theirs), {"_fetcher": fetcher})

    rq_worker.__class__ = fitted(WorkerHooks, type(rq_worker))
    rq_worker.queue_class = fitted(QueueHooks, rq_worker.queue_class)
    rq_worker.name = fetcher.name
    return rq_worker


class QueueHooks(Theirs):  # type: ignore[misc]
    """Has the fetcher claim a job wherever RQ would pop one."""

    _fetcher: Fetcher

    @classmethod
    def dequeue_any(cls, queues: Any, timeout: int | None, *more: Any, **named: Any) -> Dequeued:
        without_waiting = partial(super().dequeue_any, queues, None, *more, **named)
        return cls._fetcher.next_job(without_waiting, timeout or 60)

    @classmethod
    def lpop(cls, queue_keys: list[str], *_: Any, **__: Any) -> tuple[str, str] | None:
        return cls._fetcher.pop(queue_keys)

    @classmethod
    def lmove(cls, _connection: Any, queue_key: str, *_: Any, **__: Any) -> tuple[str, str] | None:
        return cls._fetcher.pop([queue_key])

    def schedule_job(self, *more: Any, pipeline: Any = None, **named: Any) -> Any:
        """Older RQs schedule a retry ahead of the transaction that counts it, which may be lost."""
        with contextlib.ExitStack() as restore:
            if pipeline is not None:
                named["pipeline"], self.connection.zadd = pipeline, pipeline.zadd
                restore.callback(delattr, self.connection, "zadd")
            return super().schedule_job(*more, **named)


class WorkerHooks(Theirs):  # type: ignore[misc]
    """Gives signals, titles and scheduling to the pool, and has an Executor see to each job."""

    _fetcher: Fetcher
    _executor: Executor | None = None

    # What the pool does in RQ's place.

    def _install_signal_handlers(self) -> None:
        """RQ's raise wherever the worker happens to be, which loses a job just popped."""

    def _start_scheduler(self, *_: Any, **__: Any) -> None:
        """The housekeeper's outlives every worker."""

    def check_for_suspension(self, *_: Any, **__: Any) -> None:
        """Each claim does."""

    def procline(self, _message: str) -> None:
        """Titles are the pool's."""

    def unsubscribe(self) -> None:
        """Exiting does, and RQ's way can take a minute."""

    # The loop.

    def dequeue_job_and_maintain_ttl(self, *more: Any, **named: Any) -> Any:
        with self._noting_errors():
            return super().dequeue_job_and_maintain_ttl(*more, **named)

    def reorder_queues(self, reference_queue: Any) -> None:
        strategy, queues = self._fetcher.server.factory.strategy, self._ordered_queues
        if strategy == "random":
            random.shuffle(queues)
        elif strategy == "round_robin":
            after = queues.index(reference_queue) + 1
            queues[:] = queues[after:] + queues[:after]
        else:
            super().reorder_queues(reference_queue)

    def execute_job(self, job: Any, queue: Any) -> None:
        fetcher = self._fetcher
        with self._noting_errors():
            if not fetcher.claim or fetcher.claim.job_id != job.id:
                fetcher.refuse_stray((job, queue))
            self._executor = executor = Executor(fetcher, job, queue.name, fetcher.claim.failure)
            enqueued_at = job.enqueued_at
            executor.supervise(partial(super().execute_job, job, queue))
            self._executor = None
            # A class may also pass a job over, if it gives it another status or queues it again.
            passed_over = not executor.begun and executor.ending is Ending.SUCCEEDED
            untouched = passed_over and job.enqueued_at == enqueued_at
            if untouched and job.get_status() == "queued" and job.get_position() is None:
                executor.record(Ending.INTERRUPTED)
                raise unhookable(f"execute_job returned before its job ran, as if it {OVERLAPS}")
            fetcher.done()

    def perform_job(self, job: Any, *more: Any, **named: Any) -> Any:
        self._begin(job)
        try:
            with telemetry.observing(reporting.as_observed(job)):
                return super().perform_job(job, *more, **named)
        except Shutdown:
            return False
        finally:
            if self.is_horse:
                self._fetcher.worker.end_process_pools()
                prepare_exit()  # RQ ends it with os._exit

    def prepare_job_execution(self, job: Any, *more: Any, **named: Any) -> None:
        """RQ would record a lost connection as the job's own failure."""
        try:
            super().prepare_job_execution(job, *more, **named)
            if PERFORM_PERSISTS:
                self.connection.persist(job.key)
        except AWAY as error:
            self._fetcher.worker.cause = str(error)
            if self._executor:
                self._executor.give_back()
            raise

    def handle_job_success(self, *more: Any, **named: Any) -> None:
        self._store(super().handle_job_success, *more, **named)

    def handle_job_retry(self, *more: Any, **named: Any) -> None:
        self._store(super().handle_job_retry, *more, **named)

    def handle_exception(self, job: Any, *exc_info: Any, **named: Any) -> Any:
        if self._executor:
            self._executor.escape_if_shut_down()
        final = not (self._executor and self._executor.is_retried)
        with (
            reporting.failure(job, exc_info[1], self.log, final=final),
            app_code.using(self._fetcher.server.apps_client, job),
        ):
            return super().handle_exception(job, *exc_info, **named)

    def handle_job_failure(self, job: Any, *more: Any, **named: Any) -> None:
        if self._executor:
            self._executor.escape_if_shut_down()
            if self._executor.is_stopped and not self._executor.horse:
                self._executor.run_stopped_callback()
            self._executor.record(Ending.RETRIED if self._executor.is_retried else Ending.FAILED)
        self._store(super().handle_job_failure, job, *more, **named)

    # The work horse.

    def fork_work_horse(self, job: Any, *more: Any, **named: Any) -> None:
        executor = self._begin(job)
        with forking():
            super().fork_work_horse(job, *more, **named)
        executor.horse = self.horse_pid
        self._fetcher.worker.jobs.forked(self.horse_pid)

    def main_work_horse(self, *more: Any, **named: Any) -> None:
        self._fetcher.worker.enter_job_process()
        super().main_work_horse(*more, **named)

    def setup_work_horse_signals(self) -> None:
        """RQ's would let TERM kill the job."""

    def handle_work_horse_killed(self, job: Any, pid: Any, status: int | None, *more: Any) -> None:
        """RQ only warns."""
        if self._executor and self._executor.ending is not Ending.INTERRUPTED:
            how = describe_exit(os.waitstatus_to_exitcode(status)) if status else "was killed"
            line = f"RQ job {job.id!r:.200} lost its work horse, which {how}"
            error = WorkerDied(f"the work horse {how}")
            with_backtrace(error, self._fetcher.worker.crash_backtrace())
            observed = reporting.of_dead_horse(job, self._fetcher.worker)
            telemetry.report_failure(observed, error, line, final=not self._executor.is_retried)
        super().handle_work_horse_killed(job, pid, status, *more)

    # RQ's commands, which arrive in a thread of their own.

    def subscribe(self) -> None:
        with signals_blocked():  # a signal that went to that thread would wake nobody
            unless_away(super().subscribe)

    def handle_payload(self, message: Any) -> None:
        if parse_payload(message).get("command") == "shutdown":
            self._fetcher.worker.stop()
        else:
            super().handle_payload(message)

    def kill_horse(self, *more: Any, **named: Any) -> None:
        """Without a horse, RQ would do nothing, or kill the worker's own process group."""
        executor = self._executor
        if stopped := executor and executor.is_stopped and executor.job:
            app_code.wrap_callbacks(self._fetcher.server.apps_client, stopped, "stopped")
        if self.horse_pid:
            super().kill_horse(*more, **named)
        elif stopped:
            self._fetcher.worker.abort()

    # Bookkeeping. Between the jobs of a backlog, that of an idle worker is left to the fetcher.

    def get_heartbeat_ttl(self, *more: Any, **named: Any) -> Any:
        return super().get_heartbeat_ttl(*more, **named) + RESERVED

    def heartbeat(self, timeout: int | None = None, *more: Any, **named: Any) -> None:
        if timeout and timeout > RESERVED:
            timeout -= RESERVED  # which is for the job; a dead worker should leave `rq info`
        if timeout or self._executor or not self._fetcher.in_backlog:
            unless_away(super().heartbeat, timeout, *more, **named)

    def set_state(self, state: str, *more: Any, **named: Any) -> None:
        if state != "idle" or not self._fetcher.in_backlog:
            unless_away(super().set_state, state, *more, **named)

    def set_current_job_working_time(self, *more: Any, **named: Any) -> None:
        unless_away(super().set_current_job_working_time, *more, **named)

    def maintain_heartbeats(self, *more: Any, **named: Any) -> None:
        unless_away(super().maintain_heartbeats, *more, **named)

    def run_maintenance_tasks(self) -> None:
        unless_away(super().run_maintenance_tasks)

    def register_birth(self) -> None:
        unless_away(super().register_birth)

    def register_death(self) -> None:
        unless_away(super().register_death)

    def _begin(self, job: Any) -> Executor:
        """A job runs only within its `execute_job`, and where signals can reach it."""
        executor = self._executor
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not (executor and executor.job.id == job.id and in_main_thread):
            raise unhookable(f"{type(self).__name__} {OVERLAPS}")
        executor.begun = True
        return executor

    def _store(self, outcome: Callable[..., object], *more: Any, **named: Any) -> None:
        if self._executor:
            self._executor.store_outcome(partial(outcome, *more, **named))
        else:  # RQ's maintenance also fails jobs
            outcome(*more, **named)

    @contextlib.contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fetcher.error = error
            raise
