"""multiprocessing: its pools and queues expect to be forked by multiprocessing alone."""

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
