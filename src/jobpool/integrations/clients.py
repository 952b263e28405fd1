"""Clients that connect on demand, but do not notice a lost connection before a call has failed."""

from typing import Any

from jobpool.integrations.inherited import Repair


def close_in_forks(client: Any) -> Repair:
    return client.close  # type: ignore[no-any-return]


def reset_in_forks(pool: Any) -> Repair:
    """For redis.asyncio's. Its connections are kept, as freeing one would call on its old loop."""
    inherited = []

    def reset() -> None:
        inherited.extend([*pool._available_connections, *pool._in_use_connections])
        pool.reset()

    return reset


def close_now(client: Any) -> None:
    """For one that holds locks on a file, which no fork may inherit or release."""
    client.close()
