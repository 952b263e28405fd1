"""peewee: the import's connection is closed, and each fork opens one when it needs to."""

from typing import Any

from jobpool.integrations import sqlite


def prepare(database: Any) -> None:
    if database.deferred or not database.autoconnect or database.in_transaction():
        return
    if not sqlite.is_in_memory(database._state.conn):
        database.close()
        if hasattr(database, "close_idle"):  # a pool
            database.close_idle()
