"""One attempt at a job: from the claimed bytes to an outcome."""

import contextlib
import os
from collections.abc import Callable, Iterator
from types import CoroutineType
from typing import Any

import msgspec

from jobpool.engines.native import django_connections
from jobpool.engines.native.feed import Feed
from jobpool.pool.log import log
from jobpool.pool.processes import leave
from jobpool.pool.row import Ending
from jobpool.pool.worker.job_process import (
    JobNotStarted,
    JobProcessDied,
    kill_subprocesses,
    run_forked,
)
from jobpool.pool.worker.runs import JobAborted, Run, Shutdown, throw
from jobpool.queue import outcome as outcomes
from jobpool.queue import payload as payloads
from jobpool.queue.app import App
from jobpool.queue.errors import BadPayload, Retry
from jobpool.queue.job import AnyJob, RunningJob
from jobpool.queue.outcome import Claim, Failure, Outcome
from jobpool.queue.payload import Payload

ENDINGS = {
    "done": Ending.SUCCEEDED,
    "failed": Ending.FAILED,
    "later": Ending.RETRIED,
    "back": Ending.INTERRUPTED,
}


class Task(msgspec.Struct, gc=False):
    """A claim that has been read, and names a job that this app has."""

    claim: Claim
    job: AnyJob
    payload: Payload


Call = Callable[[Task, Run], Outcome | None]


class Attempts:
    def __init__(self, feed: Feed, app: App) -> None:
        self.feed, self.worker, self.jobs = feed, feed.worker, app.jobs
        self.hooks = app.hooks.get("around_job", [])
        self.uses_django = django_connections.in_use()
        self._timeout, self._forks = self.worker.settings.timeout, self.worker.settings.fork_per_job
        self._is_a_fork = False
        os.register_at_fork(after_in_child=lambda: setattr(self, "_is_a_fork", True))

    def read(self, claim: Claim) -> Task | Outcome:
        try:
            payload = payloads.read(claim.raw)
        except BadPayload as error:
            log.error("a job in %s went to the failed list unread: %s", claim.queue, error)
            self.worker.runs.count(Ending.FAILED)
            return outcomes.unreadable(claim, error)
        if job := self.jobs.get(payload.name):
            return Task(claim, job, payload)
        outcome = outcomes.unknown(claim, payload.meta, payload.name)
        if outcome.to == "failed":
            self.worker.runs.count(Ending.FAILED)
        _logger(outcome)("no job is named %.200s; %s", payload.name, outcomes.describe(outcome))
        return outcome

    def begin(self, task: Task) -> Run:
        job, at = task.job, task.payload.meta.at
        waited = max(self.feed.now - at, 0) / 1e6 if at > 0 else None
        timeout = self._timeout if job.timeout is None else job.timeout
        return self.worker.runs.begin(job.name, task.claim.queue, timeout, waited)

    def end(self, run: Run, outcome: Outcome | None) -> None:
        self.worker.runs.end(run, ENDINGS[outcome.to] if outcome else ENDINGS["done"])

    def run_alone(self, task: Task, call: Call) -> Outcome | None:
        """Run a job with no other beside it. With `fork_per_job` it may raise JobNotStarted."""
        run = self.begin(task)
        outcome = self._in_own_process(task, run, call) if self._forks else call(task, run)
        if run.cut_short:
            kill_subprocesses(self.worker, run)
        self.end(run, outcome)
        return outcome

    def call_plain(self, task: Task, run: Run) -> Outcome | None:
        args, kwargs = task.payload.arguments()
        try:
            try:
                run.interrupter = throw
                if self.hooks or self.uses_django:
                    value = None  # if a hook swallows the job's exception
                    with self._connections(run), self.around(task):
                        value = task.job.function(*args, **kwargs)
                        run.raise_if_swallowed()  # for the hooks to see
                else:  # the same, without its cost to tiny jobs
                    value = task.job.function(*args, **kwargs)
            finally:
                run.interrupter = None
        except BaseException as error:
            return self.raised(task, run, error)
        return self.returned(task, run, value)

    @contextlib.contextmanager
    def around(self, task: Task) -> Iterator[None]:
        meta, (args, kwargs) = task.payload.meta, task.payload.arguments()
        id, attempt = meta.id or meta.run, meta.tries + 1
        job = RunningJob(task.job.name, task.claim.queue, id, args, kwargs, attempt)
        with contextlib.ExitStack() as stack:
            for hook in self.hooks:
                stack.enter_context(hook(job))
            yield

    def returned(self, task: Task, run: Run, value: Any) -> Outcome | None:
        if self._is_a_fork:
            leave(0)  # a child that the job forked has fallen through to here
        if run.cut_short:  # swallowed, by a bare `except` or by a hook
            return self.raised(task, run, run.cut_short)
        meta = task.payload.meta
        if type(value) is CoroutineType:
            value.close()
            problem = "the job returned a coroutine, which never ran; make its decorators async def"
            return self._failed(task, Failure("TypeError", problem), retries=0)
        try:
            return outcomes.succeeded(task.claim, meta, value) if meta.keep or meta.id else None
        except BadPayload as error:
            return self._failed(task, Failure.of(error), retries=0)

    def raised(self, task: Task, run: Run, error: BaseException) -> Outcome:
        if self._is_a_fork:
            leave(_exit_status(error))
        self.worker.runs.excuse_if_stopped(run, error)
        if isinstance(run.cut_short, Shutdown):  # whatever the job has made of it since
            log.warning("%s was interrupted, and goes back to its queue", task.job.name)
            return outcomes.given_back(task.claim)
        retries = 0 if isinstance(run.cut_short, JobAborted) else task.job.retries
        wish = error if isinstance(error, Retry) else None
        return self._failed(task, Failure.of(error), retries, wish)

    def _failed(self, task: Task, why: Failure, retries: int, wish: Retry | None = None) -> Outcome:
        delay = wish.delay if wish else None
        outcome = outcomes.raised(task.claim, task.payload.meta, why, retries, delay)
        where = f" at {why.place}" if why.place else ""
        what = f"{why.exception}: {why.error:.300}{where}"
        say = log.info if wish and outcome.to == "later" else log.error
        say("%s raised %s; %s", task.job.name, what, outcomes.describe(outcome))
        return outcome

    def _connections(self, run: Run) -> contextlib.AbstractContextManager[None]:
        return django_connections.refreshed(run) if self.uses_django else contextlib.nullcontext()

    def _in_own_process(self, task: Task, run: Run, call: Call) -> Outcome | None:
        def job() -> Outcome | None:
            self._is_a_fork = False
            outcome = call(task, run)
            if run.cut_short:
                kill_subprocesses(self.worker, run)
            return outcome

        try:
            return run_forked(self.worker, run, job)
        except JobProcessDied as death:
            if run.cut_short:
                return self.raised(task, run, run.cut_short)
            outcome = outcomes.died(task.claim, task.payload.meta, str(death), alone=True)
            _logger(outcome)(
                "the process of %s %s; %s", task.job.name, death, outcomes.describe(outcome)
            )
            return outcome
        except JobNotStarted:
            self.worker.runs.withdraw(run)
            raise


def _logger(outcome: Outcome) -> Callable[..., None]:
    return log.error if outcome.to == "failed" else log.warning


def _exit_status(error: BaseException) -> int:
    """As Python would end a program that raised this."""
    status = error.code if isinstance(error, SystemExit) else 1
    return status if isinstance(status, int) else int(status is not None)
