"""logging's QueueListener: each fork has a thread of its own, and waits for it before it ends."""

import contextlib
import os
import queue
import sys
import threading
from typing import Any

from jobpool.integrations.inherited import Repair
from jobpool.pool.log import handlers

MARKER = "jobpool: all before this has been written"
TIMEOUT = 5.0  # for a handler that writes nothing at all


class _Listener:
    """Wraps a running QueueListener, so that a flush can wait for its queue."""

    def __init__(self, listener: Any) -> None:
        self._listener, self._handle = listener, listener.handle
        self._reached, self._written = threading.Event(), 0
        self._pid = os.getpid()
        listener.handle = self._handle_or_mark

    def flush(self) -> None:
        thread = self._listener._thread
        if os.getpid() != self._pid or not thread or thread is threading.current_thread():
            return
        self._reached.clear()
        with contextlib.suppress(queue.Full):
            self._listener.queue.put(MARKER, timeout=TIMEOUT)
            written = self._written
            while not self._reached.wait(TIMEOUT) and written != self._written:
                written = self._written

    def restart(self) -> None:
        listener = self._listener
        if not listener._thread:
            return
        self._reached, self._pid = threading.Event(), os.getpid()
        _renew(listener.queue)
        listener._thread = None
        listener.start()
        for handler in handlers():
            if getattr(handler, "queue", None) is listener.queue:
                vars(handler)["flush"] = self.flush  # which the pool calls before a fork or an exit

    def _handle_or_mark(self, record: Any) -> None:
        if record == MARKER:
            self._reached.set()
        else:
            self._handle(record)
            self._written += 1


def prepare(listener: Any) -> Repair | None:
    """Any other kind of queue, such as a broker's, leads from the forks to the manager's thread."""
    local = isinstance(listener.queue, queue.Queue) or hasattr(listener.queue, "_after_fork")
    if not listener._thread or not (local or type(listener.queue).__name__ == "SimpleQueue"):
        return None
    wrapped = _Listener(listener)
    wrapped.flush()  # a fork in the middle of a write would inherit the file's lock
    return wrapped.restart


def _renew(records: Any) -> None:
    """Empty the queue in place, for the app may refer to it. The parent writes what was in it."""
    if isinstance(records, queue.Queue):
        queue.Queue.__init__(records, records.maxsize)
    elif hasattr(records, "_after_fork"):
        # multiprocessing's. The manager may end first, and a killed worker would keep its lock.
        context = sys.modules["multiprocessing"].get_context("fork")
        type(records).__init__(records, records._maxsize, ctx=context)
    else:
        while not records.empty():
            records.get_nowait()
