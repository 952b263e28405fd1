"""filelock: a lock that was free at the fork may be taken there, which newer versions refuse."""

import os
from typing import Any

from jobpool.integrations.inherited import Repair


def prepare(lock: Any) -> Repair | None:
    if lock.is_locked or not hasattr(lock, "_creator_pid"):
        return None
    return lambda: setattr(lock, "_creator_pid", os.getpid())
