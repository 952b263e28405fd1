"""Running one job in a process of its own, and bringing its outcome back."""

import contextlib
import os
import pickle
import traceback
from collections.abc import Callable
from typing import TypeVar

from jobpool.pool.engine import Attempt, JobNotStarted, JobProcessDied
from jobpool.pool.processes import fork, readable
from jobpool.pool.running_jobs import RunningJobs
from jobpool.pool.worker import subprocesses
from jobpool.pool.worker_state import describe_exit

T = TypeVar("T")
Step = Callable[[], None]

STARTED = b"\0"


def run(jobs: RunningJobs, attempt: Attempt, enter: Step, hooks: Step, job: Callable[[], T]) -> T:
    """Fork, and call the three in turn. The child writes STARTED and the outcome, or a cause."""
    reader, writer = os.pipe()

    def main() -> None:
        os.close(reader)
        enter()
        with contextlib.suppress(BrokenPipeError), open(writer, "wb") as answer:  # the worker died
            try:
                hooks()
            except BaseException:
                cause = f"an after_fork hook failed: {traceback.format_exc()}"
                answer.write(cause.encode(errors="backslashreplace"))
            else:
                os.write(writer, STARTED)
                pickle.dump(job(), answer)
                subprocesses.end_process_pools()

    try:
        pid = fork(main, own_group=False)
    except OSError as error:
        os.close(reader)
        raise JobNotStarted(f"cannot fork: {error}") from None
    finally:
        os.close(writer)
    attempt.on_interrupt = lambda _: None  # the child sees to that
    jobs.forked(pid)
    answer, status = _collect(reader, pid)
    if answer.startswith(STARTED):
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            return pickle.loads(answer.removeprefix(STARTED))  # type: ignore[no-any-return]
    jobs.kill_subprocesses(attempt)
    how = describe_exit(status)
    if answer.startswith(STARTED):
        raise JobProcessDied(how)
    raise JobNotStarted(answer.decode() or f"the process {how} before its job began")


def _collect(reader: int, pid: int) -> tuple[bytes, int]:
    """The job's own forks may keep the pipe open, so the child's exit ends the reading too."""
    chunks, ended, status = [], 0, 0
    while True:
        if readable([reader], 0 if ended else 0.05):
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
