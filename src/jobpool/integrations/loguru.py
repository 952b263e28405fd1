"""loguru's `enqueue=True`: the process that added a sink writes for its forks, until it ends.

A manager may end before its last job, as on INT. That job's lines would be lost, and it would hang
once they had filled the pipe. So from then on each process writes its own.
"""

import ctypes
import mmap
import os
import sys
from typing import Any

DRAIN_TIMEOUT = 3.0


def prepare(handler: Any) -> None:
    if handler._enqueue:
        handler._enqueue = ctypes.c_bool.from_buffer(mmap.mmap(-1, 1))  # shared with all forks
        handler._enqueue.value = True


def drain() -> None:
    """Before a process ends: write what waits for the sinks that it has added."""
    logger = getattr(sys.modules.get("loguru"), "logger", None)
    for handler in logger._core.handlers.values() if logger else ():
        if handler._enqueue and handler._owner_process_pid == os.getpid():
            if isinstance(handler._enqueue, ctypes.c_bool):
                handler._enqueue.value = False
            handler._queue.put(None)
            handler._thread.join(DRAIN_TIMEOUT)
