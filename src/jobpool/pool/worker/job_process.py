"""The processes beneath a worker: one forked for a job, and those that a job starts."""

import contextlib
import os
import pickle
import select
import time
import traceback
from collections.abc import Callable
from typing import TypeVar

from jobpool.pool import fork_safety, subprocesses
from jobpool.pool.processes import fork
from jobpool.pool.worker.main import enter_job_process, run_fork_hooks, take_signals
from jobpool.pool.worker.running_jobs import Attempt
from jobpool.pool.worker.worker import Worker
from jobpool.pool.worker_state import describe_exit

T = TypeVar("T")

STARTED = b"\0"


class JobProcessDied(Exception):
    """Its message completes "the process ...", as in "exited with status 3"."""


class JobNotStarted(Exception):
    """No process got as far as the job, which is not to blame. The message gives the cause."""


def run_forked(worker: Worker, attempt: Attempt, job: Callable[[], T]) -> T:
    """Call `job` in a process of its own, after the app's `after_fork` hooks.

    That process is a worker in all but taking jobs.
    """
    try:
        reader, pid = _fork(worker, attempt, job)
    except OSError as error:
        raise JobNotStarted(f"cannot fork: {error}") from None
    attempt.on_interrupt = lambda _: None  # the child sees to that
    worker.running_jobs.forked(pid)
    answer, status = _collect(reader, pid)
    if not answer.startswith(STARTED):
        kill_subprocesses(worker, attempt)
        cause = answer.decode() or f"the process {describe_exit(status)} before its job began"
        raise JobNotStarted(cause)
    try:
        return pickle.loads(answer.removeprefix(STARTED))  # type: ignore[no-any-return]
    except (EOFError, pickle.UnpicklingError):
        kill_subprocesses(worker, attempt)
        raise JobProcessDied(describe_exit(status)) from None


def _fork(worker: Worker, attempt: Attempt, job: Callable[[], object]) -> tuple[int, int]:
    """Returns a pipe and the child's id. It writes STARTED and the outcome, or why it cannot."""
    reader, writer = os.pipe()

    def main() -> None:
        os.close(reader)
        enter_job_process(worker)
        take_signals(worker)
        fork_safety.after_fork()
        worker.running_jobs.alarm_in(
            attempt.deadline and max(attempt.deadline - time.monotonic(), 1e-4)
        )
        with contextlib.suppress(BrokenPipeError), open(writer, "wb") as answer:  # the worker died
            try:
                run_fork_hooks(worker)
            except BaseException:
                cause = f"an after_fork hook failed: {traceback.format_exc()}"
                answer.write(cause.encode(errors="backslashreplace"))
            else:
                os.write(writer, STARTED)
                pickle.dump(job(), answer)

    fork_safety.before_fork()
    try:
        return reader, fork(main, own_group=False)
    except OSError:
        os.close(reader)
        raise
    finally:
        os.close(writer)


def _collect(reader: int, pid: int) -> tuple[bytes, int]:
    """The job's own forks may keep the pipe open, so the child's exit ends the reading too."""
    poller, chunks, ended, status = select.poll(), [], 0, 0
    poller.register(reader, select.POLLIN)
    while True:
        if poller.poll(0 if ended else 50):
            chunks.append(os.read(reader, 1 << 16))
            if not chunks[-1]:
                break
        elif ended:
            break
        else:
            ended, status = os.waitpid(pid, os.WNOHANG)
    os.close(reader)
    if not ended:
        _, status = os.waitpid(pid, 0)
    return b"".join(chunks), os.waitstatus_to_exitcode(status)


def kill_subprocesses(worker: Worker, attempt: Attempt) -> None:
    """End what an interrupted job started."""
    subprocesses.kill_all(subprocesses.of_job(worker.row, attempt.started))
