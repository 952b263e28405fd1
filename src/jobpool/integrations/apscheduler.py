"""APScheduler: what the import scheduled runs in the manager, and the rest where it is added."""

import threading
from functools import partial
from typing import Any

from jobpool.integrations.inherited import Repair, before_first_call


def prepare(scheduler: Any) -> Repair | None:
    """Two schedulers on a store outside the process would both run its jobs."""
    in_memory = all(type(s).__name__ == "MemoryJobStore" for s in scheduler._jobstores.values())
    if not scheduler.running or not in_memory:
        return None
    return partial(before_first_call, scheduler, "add_job", partial(_start_empty, scheduler))


def _start_empty(scheduler: Any) -> None:
    for store in scheduler._jobstores.values():
        store.remove_all_jobs()
    scheduler._jobstores_lock, scheduler._event = threading.RLock(), threading.Event()
    scheduler._thread = threading.Thread(target=scheduler._main_loop, daemon=True)
    scheduler._thread.start()
