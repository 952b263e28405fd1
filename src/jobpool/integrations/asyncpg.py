"""asyncpg: a pool from the import connects anew in each fork; a bare connection is refused."""

import asyncio
import sys
from functools import partial
from typing import Any, NoReturn

from jobpool.integrations.inherited import Repair

REFUSAL = (
    "this connection was opened before the fork, and is another process's; "
    "use asyncpg.create_pool(), which works in every worker, or connect in the job"
)


class _RunningLoop:
    """Stands for whichever loop uses a pool: async jobs run on the worker's, not the import's."""

    def __getattr__(self, name: str) -> Any:
        return getattr(asyncio.get_running_loop(), name)


def prepare_pool(pool: Any) -> Repair:
    def forget_connections() -> None:
        pool._loop = _RunningLoop()
        for holder in pool._holders:
            holder._maybe_cancel_inactive_callback()
            holder._con = None

    return forget_connections


def prepare_connection(connection: Any) -> Repair | None:
    if connection.is_closed():
        return None
    return partial(setattr, connection, "__class__", _refusing(type(connection)))


def _refusing(kind: type) -> type:
    """A subclass, as a connection has slots and so takes no method of its own."""

    def refuse(_: object) -> NoReturn:
        raise sys.modules["asyncpg"].InterfaceError(REFUSAL)

    methods = {"_check_open": refuse, "is_closed": lambda _: True}
    return type(kind.__name__, (kind,), {"__slots__": (), **methods})
