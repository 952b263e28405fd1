"""Having executors and threads tell the current job's SpawnedWork what they start for it."""

import concurrent.futures
import functools
import socket
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from jobpool.pool.spawned_work import SpawnedWork


def install() -> None:
    for kind, name, wrapper in (
        (ThreadPoolExecutor, "submit", _submit_to_threads),
        (ProcessPoolExecutor, "submit", _submit_to_processes),
        (threading.Thread, "start", _start),
    ):
        setattr(kind, name, functools.partialmethod(wrapper, getattr(kind, name)))


def _submit_to_threads(pool: Any, submit: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A slow name server is not the job's work, and no reason to replace a worker.
    work = None if function is socket.getaddrinfo else SpawnedWork.current()
    if work and not isinstance(pool, getattr(concurrent.futures, "InterpreterPoolExecutor", ())):
        function = functools.partial(_call_for, work, function)
    with SpawnedWork.for_no_job():
        call = submit(pool, function, *args, **kwargs)
    return work.add_call(call) if work else call


def _submit_to_processes(pool: Any, submit: Any, /, *args: Any, **kwargs: Any) -> Any:
    with SpawnedWork.for_no_job():
        call = submit(pool, *args, **kwargs)
    if work := SpawnedWork.current():
        work.used_process_pool = True
        work.add_call(call)
    return call


def _start(thread: Any, start: Any) -> None:
    work = SpawnedWork.current()
    if work:
        thread.jobpool_work = work
    start(thread)
    if work and not work.cancelled:  # else it reports the failure, as Sentry's does
        work.threads.add(thread)


def _call_for(work: SpawnedWork, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    thread: Any = threading.current_thread()
    thread.jobpool_work = work
    try:
        return function(*args, **kwargs)
    finally:
        thread.jobpool_work = None
