"""multiprocessing: its pools and queues expect to be forked by multiprocessing alone."""

import os
import sys
from functools import partial
from typing import Any

from jobpool.integrations import executors
from jobpool.integrations.inherited import Repair, before_first_call


def prepare_pool(pool: Any) -> Repair | None:
    """Each process that uses a Pool or a ThreadPool gets one of its own."""
    module = sys.modules["multiprocessing.pool"]
    if pool._state != module.RUN:
        return None
    for result in list(pool._cache.values()):
        if isinstance(result, module.ApplyResult):
            result.wait(executors.time_left())
    if not pool._cache:
        pool.terminate()
    options = pool._processes, pool._initializer, pool._initargs, pool._maxtasksperchild, pool._ctx
    start = partial(module.Pool.__init__, pool, *options)
    start_on_demand = partial(before_first_call, pool, "_check_running", start)
    if pool._state != module.RUN:
        start_on_demand()
    return start_on_demand


def prepare_queue(queue: Any) -> Repair | None:
    """It stays shared, but each fork needs a thread of its own to feed it."""
    return None if queue._closed else queue._after_fork


def prepare_proxy(proxy: Any) -> Repair:
    """A `Manager`'s object stays shared, and each fork connects to its server anew."""
    return lambda: vars(proxy._tls).clear()


def forget_fork_server() -> None:
    """Only its parent can use one, so each fork starts its own, with a folder for the socket."""
    module = sys.modules.get("multiprocessing.forkserver")
    if module and (server := module._forkserver)._forkserver_pid:
        os.close(server._forkserver_alive_fd)
        server._forkserver_pid = server._forkserver_alive_fd = server._forkserver_address = None
        sys.modules["multiprocessing"].current_process()._config.pop("tempdir", None)
