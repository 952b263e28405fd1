"""Clients that connect on demand, but do not notice a lost connection before a call has failed."""

from typing import Any

from jobpool.integrations import sqlite
from jobpool.integrations.inherited import Repair


def close_in_forks(client: Any) -> Repair:
    return client.close  # type: ignore[no-any-return]


def close_now(client: Any) -> None:
    """For one that holds locks on a file, which no fork may inherit or release."""
    client.close()


def prepare_peewee(database: Any) -> None:
    if database.deferred or not database.autoconnect or database.in_transaction():
        return
    if not sqlite.is_in_memory(database._state.conn):
        database.close()
        if hasattr(database, "close_idle"):  # a pool
            database.close_idle()
