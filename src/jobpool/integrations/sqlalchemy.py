"""SQLAlchemy: a fork opens connections of its own, and leaves the manager's untouched."""

import os
import sys
from typing import Any


def disown_connections() -> None:
    """There is no list of pools to empty, so each turns down what this process did not open."""
    if "sqlalchemy.pool" not in sys.modules:
        return
    sqlalchemy, pid = sys.modules["sqlalchemy"], os.getpid()

    def mark(_connection: Any, record: Any) -> None:
        record.info["jobpool_pid"] = os.getpid()

    def turn_down_if_inherited(_connection: Any, record: Any, proxy: Any) -> None:
        if record.info.get("jobpool_in_memory"):  # the fork has a copy of the whole database
            return
        if os.getpid() == pid and record.info.get("jobpool_pid") != pid:
            record.dbapi_connection = proxy.dbapi_connection = None
            raise sqlalchemy.exc.DisconnectionError("the connection belongs to another process")

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", mark)
    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", turn_down_if_inherited)
