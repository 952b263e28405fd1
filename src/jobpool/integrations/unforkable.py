"""Libraries that no fork can use once their threads run, so that the app cannot be preloaded."""

import contextlib
import os
import re
import sys
from pathlib import Path

from jobpool.integrations import openmp
from jobpool.pool.engine import Worker

# By module, the names of those threads. Importing a library does not start them; using it does.
THREADS = {
    "polars": r"polars-\d|async-executor",  # a fork's first query waits for them for ever
    "grpc": r"event_engine|grpc_global_tim",  # a fork's calls on an inherited channel fail
    "zmq": r"ZMQbg",  # a fork's messages are never sent
}


def libraries_at_work() -> list[str]:
    """Those that have such threads in this process. Only Linux shows their names."""
    if sys.modules.keys().isdisjoint(THREADS):
        return []
    names = []
    for thread in Path("/proc/self/task").glob("*"):
        with contextlib.suppress(OSError):  # it has just ended
            names.append((thread / "comm").read_text(errors="replace"))
    return [
        module
        for module, pattern in THREADS.items()
        if module in sys.modules and any(re.match(pattern, name) for name in names)
    ]


def look_after_hooks(worker: Worker) -> None:
    """The app's `after_fork` hooks may have used such a library in a worker that forks for jobs."""
    if os.getpid() == worker.pid:
        openmp.note_runtimes()
        if libraries_at_work():
            worker.forbid_forks()
