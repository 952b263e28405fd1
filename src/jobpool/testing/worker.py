"""The native engine's fetcher and executors, run in the test's thread in place of a worker."""

import asyncio
import contextlib
import contextvars
import os
import socket
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

from jobpool.config import GroupSettings, QueueList, Settings
from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.claiming.standing_claims import StandingClaims
from jobpool.engines.native.async_executor import AsyncExecutor
from jobpool.engines.native.executor import ClaimedJob, Executor
from jobpool.pool.engine import Attempt, Worker, WorkerIdentity
from jobpool.pool.run_dir import RunDir
from jobpool.pool.running_jobs import RunningJobs
from jobpool.pool.worker_state import Row
from jobpool.queue import failure_hooks
from jobpool.queue.app import App
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.client import Client
from jobpool.queue.errors import JobFailed, RedisUnavailable
from jobpool.queue.failure import Fields
from jobpool.queue.format import RESQUE
from jobpool.testing import database


class InlineWorker:
    """Runs one job at a time, with the code of whichever of `apps` has it."""

    def __init__(self, client: Client, apps: list[App]) -> None:
        self.apps, self._executors = apps, dict[App, _Executor]()
        self._fetcher = _Fetcher(cast(Worker, _NoPool()), client, RESQUE)
        self.failures: list[BaseException] = []

    def run_next(self, queues: list[str]) -> bool:
        """Claim a job from the first of these queues that has one, and see it to its outcome."""
        self._fetcher.wanted = queues
        self._fetcher.rules.text = b"".join(app.rules.text for app in self.apps)
        claims = self._fetcher.claim(1)
        for claim in claims:
            try:
                outcome = self._run(claim)
            except BaseException:
                self._fetcher.give_back([claim])
                raise
            else:
                self._fetcher.note(claim, outcome)
            finally:
                self._fetcher.flush()
        return bool(claims)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.async_executor.close()
        self._fetcher.connection.close()

    def _run(self, claim: Claim) -> Outcome | None:
        executor = self._executor_for(claim)
        executor.error = None
        claimed = executor.read(claim)
        outcome = claimed if isinstance(claimed, Outcome) else executor.run_in_test(claimed)
        if outcome and outcome.to == "failed":
            self.failures.append(executor.error or _recorded_failure(outcome))
        return outcome

    def _executor_for(self, claim: Claim) -> "_Executor":
        job = Fields(claim.raw)
        name = job.text("class")
        if name == failure_hooks.JOB_NAME:  # every App's has this name, so go by the failed job
            name = job.value("args")[0]["class"]
        app = next((app for app in self.apps if name in app.jobs), self.apps[0])
        if app not in self._executors:
            self._executors[app] = _Executor(self._fetcher, app)
        return self._executors[app]


class _Executor(Executor):
    """Keeps the job's exception for the test, and leaves Django's connections open."""

    def __init__(self, fetcher: Fetcher, app: App) -> None:
        super().__init__(fetcher, app)
        self.uses_django, self.hooks = False, app.hooks["around_job"]
        self.async_executor = _AsyncExecutor(self, cast(StandingClaims, None))  # it never waits
        self.error: BaseException | None = None

    def run_in_test(self, claimed: ClaimedJob) -> Outcome | None:
        connections, context = database.connections(), contextvars.copy_context()
        call = self.call_plain
        if claimed.job.is_async:
            _refuse_running_loop(claimed.job.name)
            call = self.async_executor.using(lambda: database.lent_to_async_job(connections))
            if connections:  # else asgiref sends ORM calls to an async test's thread, which is this
                context = contextvars.Context()
        with database.as_if_committed(connections):
            return context.run(self.run_alone, claimed, call)

    def raised(self, claimed: ClaimedJob, attempt: Attempt, error: BaseException) -> Outcome:
        if isinstance(error, KeyboardInterrupt):
            raise error
        self.error = error
        return super().raised(claimed, attempt, error)


class _AsyncExecutor(AsyncExecutor):
    """Runs async jobs with the test's database connections."""

    def using(self, connections: Callable[[], Any]) -> Callable[..., Outcome | None]:
        self._connections = connections
        return self.call

    def call(self, claimed: ClaimedJob, attempt: Attempt) -> Outcome | None:
        """Unlike a worker's loop, this one lets Ctrl-C through."""
        return self._loop.run_until_complete(self._execute(claimed, attempt, alone=True))

    def close(self) -> None:
        os.close(self._wakeup)
        os.close(self._wakeup_writer)
        if "_loop" in vars(self):
            self._loop.close()


class _Fetcher(Fetcher):
    """Claims from the queues that the test asks for."""

    wanted: list[str]

    def queues(self) -> list[str]:
        return self.wanted


class _NoPool:
    """As much of `Worker` as running a job takes."""

    def __init__(self) -> None:
        row = Row()
        for field, text in {"host": socket.gethostname(), "token": "test", "group": "*"}.items():
            row.set_text(field, text)
        row.pid, row.index = os.getpid(), 0
        nowhere = RunDir(Path(os.devnull))  # no file can be made there, which jobs can do without
        self.record, self.queue_list = WorkerIdentity(row, nowhere), QueueList.parse("*")
        self.jobs = _UntimedJobs(row, nowhere, None, show=lambda title: None, wake=lambda: None)
        self.settings, self.recover_after = GroupSettings(), Settings().recover_after

    def may_take(self) -> bool:
        return True

    def is_leaving(self) -> bool:
        return False

    def until_stop_deadline(self) -> Iterator[None]:
        raise RedisUnavailable("the Redis server of jobpool.testing has gone")


class _UntimedJobs(RunningJobs):
    """A timeout would take SIGALRM from the test runner, and end a session in a debugger."""

    def begin(
        self, name: str, queue: str, timeout: float | None, *more: Any, **named: Any
    ) -> Attempt:
        return super().begin(name, queue, None, *more, **named)


def _recorded_failure(outcome: Outcome) -> JobFailed:
    """For a job that failed without raising: it is unknown, or its result was refused."""
    record = Fields(b"{" + outcome.data)
    return JobFailed(record.text("exception"), record.text("error"), record.value("backtrace"))


def _refuse_running_loop(name: str) -> None:
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        raise TypeError(
            f"{name} is async, and this thread's event loop is busy with the test; write "
            "`await asyncio.to_thread(queue.drain)`, or with Django `sync_to_async`"
        )
