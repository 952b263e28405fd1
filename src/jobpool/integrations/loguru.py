"""loguru's `enqueue=True`: the process that added a sink writes for its forks, until it ends.

A manager may end before its last job, as on INT. That job's lines would be lost, and it would hang
once they had filled the pipe. So from then on each process writes its own.
"""

import ctypes
import mmap
import os
import sys
from functools import partial
from typing import Any

from jobpool.integrations.inherited import Repair

DRAIN_TIMEOUT = 3.0


def prepare(handler: Any) -> Repair | None:
    if not handler._enqueue:
        return None
    handler._enqueue = ctypes.c_bool.from_buffer(mmap.mmap(-1, 1))  # shared with all forks
    handler._enqueue.value = True
    return partial(_notice_a_killed_manager, handler)


def _notice_a_killed_manager(handler: Any) -> None:
    """Give up the pipe's reading end, so that a write fails once the manager's is gone."""
    queue = handler._queue

    def put(message: object) -> None:
        try:
            type(queue).put(queue, message)
        except BrokenPipeError:
            handler._enqueue.value = False
            if isinstance(message, str):
                handler._sink.write(message)
            else:  # from `logger.complete()`, which now waits for this
                handler._confirmation_event.set()

    if not queue._reader.closed:
        with open(os.devnull) as nothing:  # a closed one could not be passed to a subprocess
            os.dup2(nothing.fileno(), queue._reader.fileno(), inheritable=False)
        queue.put = put


def drain() -> None:
    """Before a process ends: write what waits for the sinks that it has added."""
    logger = getattr(sys.modules.get("loguru"), "logger", None)
    for handler in logger._core.handlers.values() if logger else ():
        if handler._enqueue and handler._owner_process_pid == os.getpid():
            if isinstance(handler._enqueue, ctypes.c_bool):
                handler._enqueue.value = False
            handler._queue.put(None)
            handler._thread.join(DRAIN_TIMEOUT)
