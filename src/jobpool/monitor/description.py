"""Asking the manager what only it knows."""

import contextlib
import time
from typing import Any

from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.run_dir import RunDir

Description = dict[str, Any]

TIMEOUT = 5.0
TAKEOVER = 0.3  # for less than this, a swap leaves the control socket without a manager


def describe(run_dir: RunDir, pid: int, *, fresh: bool) -> Description:
    """`pid` is the manager's. It has no control socket until its workers are ready."""
    deadline = time.monotonic() + TAKEOVER
    while True:
        try:
            with contextlib.suppress(FileNotFoundError, ConnectionError):
                description = control.ask(run_dir.control, "describe", TIMEOUT, fresh=fresh)
                if description["phase"] != "draining":
                    return description
                deadline = time.monotonic() + TAKEOVER
        except (TimeoutError, BlockingIOError):
            raise Refused(f"the manager (pid {pid}) does not answer") from None
        if time.monotonic() > deadline:
            return _STARTING | {"pid": pid}
        time.sleep(0.02)


_STARTING: Description = {
    "phase": "starting",
    "appname": None,
    "environment": None,
    "generation": None,
    "housekeeper": None,
    "paused": False,
    "dormant": False,
    "uptime": None,
    "loader_error": None,
    "groups": {},
    "figures": None,
    "figures_age": 0,
}
