"""concurrent.futures: an executor from the import starts threads or processes in each fork."""

import contextlib
import functools
import queue
import threading
import time
from concurrent import futures
from functools import partial
from typing import Any

from jobpool.integrations.inherited import Repair, before_first_call

TIMEOUT = 3.0  # for all the tasks that the import has left running; one may be an endless loop


def await_task(item: Any) -> Repair | None:
    """Let forks inherit the result. For one that is still not there, they would wait for ever."""
    with contextlib.suppress(TimeoutError, futures.CancelledError):
        item.future.exception(time_left())
    return None if item.future.done() else partial(_fail, item.future)


def time_left() -> float:
    return max(_deadline() - time.monotonic(), 0)


def prepare_threads(executor: Any) -> Repair:
    return partial(renew_threads, executor)


def renew_threads(executor: Any) -> None:
    """Tasks that wait stay with the parent, which runs them."""
    executor._threads, executor._work_queue = set(), queue.SimpleQueue()
    executor._idle_semaphore, executor._shutdown_lock = threading.Semaphore(0), threading.Lock()


def prepare_processes(executor: Any) -> Repair | None:
    """Even an unused one has pipes, through which one fork would get another's results."""
    if executor._shutdown_thread:
        return None
    start = partial(
        futures.ProcessPoolExecutor.__init__,
        executor,
        executor._max_workers,
        executor._mp_context,
        executor._initializer,
        executor._initargs,
        max_tasks_per_child=executor._max_tasks_per_child,
    )
    executor.shutdown(wait=not executor._pending_work_items)
    start_on_demand = partial(before_first_call, executor, "submit", start)
    start_on_demand()
    return start_on_demand


def prepare_joblib(executor: Any) -> None:
    """The next `Parallel` call, in whichever process, replaces one that was shut down."""
    executor.shutdown(wait=not executor._pending_work_items)


@functools.cache
def _deadline() -> float:
    return time.monotonic() + TIMEOUT


def _fail(future: Any) -> None:
    if not future.done():
        future._done_callbacks.clear()  # the parent calls them
        problem = "this task from the import was still running at the fork, so only the manager"
        future.set_exception(RuntimeError(f"{problem} gets its result; call result() at import"))
