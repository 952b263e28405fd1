"""One attempt at a job: from the claimed bytes to an outcome."""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator
from functools import partial
from types import CoroutineType
from typing import Any

import msgspec

from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.faults import exit_status
from jobpool.engines.native.checkpoints import Checkpoints, StoppedAtCheckpoint
from jobpool.integrations import django, telemetry
from jobpool.integrations.observed_job import ObservedJob
from jobpool.pool.engine import (
    Attempt,
    Ending,
    JobAborted,
    JobCancelled,
    JobNotStarted,
    JobProcessDied,
    Shutdown,
    Worker,
    WorkerDied,
    throw,
    with_backtrace,
)
from jobpool.pool.log import log
from jobpool.pool.processes import leave
from jobpool.queue import failure_hooks, outcomes, status
from jobpool.queue.app import App
from jobpool.queue.batches import Batch
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.client import Client
from jobpool.queue.errors import BadPayload, Retry
from jobpool.queue.failure import Failure
from jobpool.queue.job import AnyJob
from jobpool.queue.payload import Payload
from jobpool.queue.retry_policy import snooze_in
from jobpool.queue.running_job import RunningJob, current
from jobpool.queue.signature import Arguments

SUCCEEDED = Ending.SUCCEEDED  # which is slow to look up for every job
ENDINGS = {
    "done": SUCCEEDED,
    "failed": Ending.FAILED,
    "later": Ending.RETRIED,
    "back": Ending.INTERRUPTED,
}


class ClaimedJob(msgspec.Struct):
    """A claim that has been read, and names a job that this app has."""

    claim: Claim
    job: AnyJob
    payload: Payload
    client: Client
    worker: Worker
    attempt: Attempt | None = None  # once it has begun
    _running: RunningJob | None = None
    _checkpoints: Checkpoints | None = None
    _arguments: Arguments | None = None

    def call(self) -> Any:
        """Call the job's function."""
        if not self.job.signature.converters:
            args, kwargs = self.payload.arguments()
        else:
            args, kwargs, misfit = self.arguments()
            if misfit and self.payload.meta.typed:
                raise misfit
            if misfit:  # from another producer, or from before the parameter had its annotation
                log.warning("%s; it is passed as plain JSON", misfit)
        return self.job.function(*args, **kwargs)

    def arguments(self) -> Arguments:
        if self._arguments is None:
            self._arguments = self.job.signature.decode(*self.payload.arguments())
        return self._arguments

    def running(self) -> RunningJob:
        """What the job and its hooks are told, made when first asked for."""
        if self._running is None:
            meta, (args, kwargs, _) = self.payload.meta, self.arguments()
            self._running = RunningJob(
                name=self.job.name,
                queue=self.claim.queue,
                id=meta.id or meta.run,
                args=args,
                kwargs=kwargs,
                attempt=meta.tries + 1,
                last_attempt=meta.tries >= self.job.retries,
                headers=copy.deepcopy(meta.headers or {}),  # a retry gets them as they were sent
                run=meta.run,
                batch=Batch(self.client, meta.batch, of_member=True) if meta.batch else None,
                _checkpoints=self.checkpoints(self.attempt) if self.attempt else None,
                _store_progress=self._progress_writer() if meta.keep else None,
                _stop_interrupts=partial(_stop_interrupts, self.attempt),
            )
        return self._running

    def checkpoints(self, attempt: Attempt) -> Checkpoints:
        if self._checkpoints is None:
            cursor = self.payload.meta.cursor
            self._checkpoints = Checkpoints(self.worker, self.client, self.claim, attempt, cursor)
        return self._checkpoints

    def keep_checkpoint(self) -> None:
        """Write the attempt's last checkpoint into the job, before its outcome is made of that."""
        if self._checkpoints and self._checkpoints.latest:
            self.claim.go_on_from(self._checkpoints.latest)
            self.payload = self.claim.format.read(self.claim.raw)

    def _progress_writer(self) -> Callable[[float], object]:
        """It does not refer to this object, since a cycle would keep the arguments in memory."""
        claim, run = self.claim, self.payload.meta.run
        return partial(status.store_progress, self.client, run, claim.worker, claim.ticket)

    def observed(self) -> ObservedJob:
        return as_observed(self.claim, self.payload)


Call = Callable[[ClaimedJob, Attempt], Outcome | None]


class Executor:
    """Calls jobs, within their hooks, and decides on their outcomes."""

    def __init__(self, fetcher: Fetcher, app: App) -> None:
        self.fetcher, self.worker, self.jobs = fetcher, fetcher.worker, app.jobs
        self.hooks = app.hooks.get("around_job", [])
        self.uses_django = django.in_use()
        self._timeout, self._forks = self.worker.settings.timeout, self.worker.settings.fork_per_job
        self._is_a_fork = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_a_fork", True))

    def read(self, claim: Claim) -> ClaimedJob | Outcome:
        try:
            payload = claim.format.read(claim.raw)
        except BadPayload as error:
            line = f"a job in {claim.queue} went to the failed list unread: {error}"
            telemetry.report_failure(
                ObservedJob("unreadable", claim.queue), error, line, final=True
            )
            self.worker.jobs.count(Ending.FAILED)
            return failure_hooks.with_notice(claim, outcomes.unreadable(claim, error), self.jobs)
        if job := self.jobs.get(payload.name):
            return ClaimedJob(claim, job, payload, self.fetcher.client, self.worker)
        outcome = outcomes.unknown(claim, payload.meta, payload.name)
        if outcome.to == "failed":
            self.worker.jobs.count(Ending.FAILED, payload.name)
        unknown = LookupError(f"no job is named {payload.name:.200}")
        _report_if_failed(as_observed(claim, payload), unknown, outcome)
        return failure_hooks.with_notice(claim, outcome, self.jobs)

    def begin(self, claimed: ClaimedJob) -> Attempt:
        job, claim, meta = claimed.job, claimed.claim, claimed.payload.meta
        at, now = meta.at, self.fetcher.now
        waited = None if at <= 0 else (now - at) / 1e6 if at < now else 0.0
        timeout = self._timeout if job.timeout is None else job.timeout
        current.set(claimed.running)
        claimed.attempt = attempt = self.worker.jobs.begin(
            job.name, claim.queue, timeout, waited, meta.id or meta.run, claim.ticket
        )
        return attempt

    def end(self, attempt: Attempt, outcome: Outcome | None) -> None:
        current.set(None)
        self.worker.jobs.end(attempt, _ending(outcome) if outcome else SUCCEEDED)

    def run_alone(self, claimed: ClaimedJob, call: Call) -> Outcome | None:
        """Run a job with no other beside it. With `fork_per_job` it may raise JobNotStarted."""
        attempt = self.begin(claimed)
        if telemetry.active:
            call = _observing(call)
        outcome = (
            self._in_own_process(claimed, attempt, call) if self._forks else call(claimed, attempt)
        )
        if attempt.interrupt:
            self.worker.jobs.kill_subprocesses(attempt)
        self.end(attempt, outcome)
        return outcome

    def call_plain(self, claimed: ClaimedJob, attempt: Attempt) -> Outcome | None:
        try:
            try:
                attempt.on_interrupt = throw
                if self.hooks or self.uses_django:
                    value = None  # if a hook swallows the job's exception
                    with self._connections(attempt), self.around(claimed):
                        value = claimed.call()
                        attempt.raise_if_swallowed()  # for the hooks to see
                else:  # the same, without its cost to tiny jobs
                    value = claimed.call()
            finally:
                attempt.on_interrupt = None
        except BaseException as error:
            return self.raised(claimed, attempt, error)
        return self.returned(claimed, attempt, value)

    @contextlib.contextmanager
    def around(self, claimed: ClaimedJob) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for hook in self.hooks if claimed.job.name != failure_hooks.JOB_NAME else ():
                stack.enter_context(hook(claimed.running()))
            yield

    def returned(self, claimed: ClaimedJob, attempt: Attempt, value: Any) -> Outcome | None:
        if self._is_a_fork:
            leave(0)  # a child that the job forked has fallen through to here
        if attempt.interrupt:  # swallowed, by a bare `except` or by a hook
            return self.raised(claimed, attempt, attempt.interrupt)
        meta = claimed.payload.meta
        if type(value) is CoroutineType:
            value.close()
            problem = "the job returned a coroutine, which never ran; make its decorators async def"
            return self._failed(claimed, TypeError(problem))
        try:
            if meta.keep:
                value = claimed.job.signature.encode_result(value)
            checkpointed = claimed._checkpoints and claimed._checkpoints.latest
            if meta.keep or meta.id or meta.batch or checkpointed:
                return outcomes.succeeded(claimed.claim, meta, value)
            return None
        except BadPayload as error:
            claimed.keep_checkpoint()
            return self._failed(claimed, error)

    def raised(self, claimed: ClaimedJob, attempt: Attempt, error: BaseException) -> Outcome:
        if self._is_a_fork:
            leave(exit_status(error))
        claimed.keep_checkpoint()
        self.worker.jobs.excuse_if_stopped(attempt, error)
        if isinstance(attempt.interrupt, StoppedAtCheckpoint):
            log.info("%s %s stops at a checkpoint: %s", attempt.name, attempt.id, attempt.interrupt)
            return outcomes.stopped_at_checkpoint(claimed.claim)
        if isinstance(attempt.interrupt, JobCancelled):  # Redis drops it on its way back
            log.info("%s %s was cancelled", attempt.name, attempt.id)
            return outcomes.interrupted(claimed.claim, Failure.of(attempt.interrupt))
        if isinstance(attempt.interrupt, Shutdown):  # whatever the job has made of it since
            log.warning("%s was interrupted, and goes back to its queue", claimed.job.name)
            return outcomes.interrupted(claimed.claim, Failure.of(attempt.interrupt))
        meta, delay = claimed.payload.meta, None
        if not attempt.interrupt and (snooze := snooze_in(error)):
            return outcomes.snoozed(claimed.claim, meta, snooze.delay, snooze.hold_limit)
        if not isinstance(attempt.interrupt, JobAborted):
            delay = claimed.job.retry_policy.delay_after(meta.tries + 1, error, attempt.interrupt)
        return self._failed(claimed, error, delay)

    def _failed(
        self, claimed: ClaimedJob, error: BaseException, delay: float | None = None
    ) -> Outcome:
        is_read = claimed.payload.meta.keep or failure_hooks.JOB_NAME in self.jobs
        why = Failure.of(error, in_full=bool(is_read))
        outcome = outcomes.raised(claimed.claim, claimed.payload.meta, why, delay)
        line = f"{claimed.job.name} raised {why.summary}; {outcome.in_words}"
        final = outcome.to == "failed"
        if isinstance(error, Retry) and not final:
            log.info("%s", line)
        else:
            telemetry.report_failure(claimed.observed(), error, line, final=final)
        return failure_hooks.with_notice(claimed.claim, outcome, self.jobs)

    def _connections(self, attempt: Attempt) -> contextlib.AbstractContextManager[None]:
        return django.around_job(attempt) if self.uses_django else contextlib.nullcontext()

    def _in_own_process(self, claimed: ClaimedJob, attempt: Attempt, call: Call) -> Outcome | None:
        def job() -> Outcome | None:
            self._is_a_fork = False
            outcome = call(claimed, attempt)
            if attempt.interrupt:
                self.worker.jobs.kill_subprocesses(attempt)
            return outcome

        try:
            return self.worker.run_forked(attempt, job)
        except JobProcessDied as death:
            backtrace = self.worker.crash_backtrace()
            claimed.checkpoints(attempt).read_back()
            claimed.keep_checkpoint()
            if attempt.interrupt:
                return self.raised(claimed, attempt, attempt.interrupt)
            outcome = outcomes.died(claimed.claim, claimed.payload.meta, str(death), alone=True)
            if outcome.to != "failed":
                self.worker.jobs.count_crash(attempt)
            died = WorkerDied(f"the process of {claimed.job.name} {death}")
            _report_if_failed(claimed.observed(), with_backtrace(died, backtrace), outcome)
            return failure_hooks.with_notice(claimed.claim, outcome, self.jobs)
        except JobNotStarted:
            current.set(None)
            self.worker.jobs.withdraw(attempt)
            raise


def _stop_interrupts(attempt: Attempt | None) -> BaseException | None:
    if attempt is None:
        return None
    attempt.on_interrupt = None
    return attempt.interrupt


def _ending(outcome: Outcome) -> Ending:
    snoozed = outcome.to == "later" and not outcome.counter  # it goes back at no cost
    return Ending.INTERRUPTED if snoozed else ENDINGS[outcome.to]


def as_observed(claim: Claim, payload: Payload) -> ObservedJob:
    meta = payload.meta
    return ObservedJob(payload.name[:200], claim.queue, meta.id or meta.run, meta.headers or {})


def _observing(call: Call) -> Call:
    def observed_call(claimed: ClaimedJob, attempt: Attempt) -> Outcome | None:
        with telemetry.observing(claimed.observed()):
            return call(claimed, attempt)

    return observed_call


def _report_if_failed(job: ObservedJob, error: Exception, outcome: Outcome) -> None:
    line = f"{error}; {outcome.in_words}"
    if outcome.to == "failed":
        telemetry.report_failure(job, error, line, final=True)
    else:
        log.warning("%s", line)
