"""Django's transactions, for what must not reach Redis before they commit."""

import sys
from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any


def after_commit(databases: Collection[str | None], action: Callable[[], object]) -> None:
    """Call `action` once all of these have committed; at once if none is in a transaction."""
    left = len(databases)

    def committed() -> None:
        nonlocal left
        left -= 1
        if not left:
            action()

    if not databases:
        action()
    for database in databases:
        import_module("django.db.transaction").on_commit(committed, database)


def in_atomic_blocks() -> list[str]:
    """The databases on which this thread is inside `atomic`, but for that of a TestCase."""
    return [
        connection.alias
        for connection in _connections()
        if any(not block._from_testcase for block in connection.atomic_blocks)
    ]


def commits_by_hand() -> bool:
    """Whether this thread has turned autocommit off, so that a transaction may be open."""
    return any(
        connection.connection and not connection.autocommit and not connection.in_atomic_block
        for connection in _connections()
    )


def _connections() -> list[Any]:
    if "django.db" not in sys.modules or not sys.modules["django.conf"].settings.configured:
        return []
    return list(sys.modules["django.db"].connections.all(initialized_only=True))
