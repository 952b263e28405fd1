"""Asking Sentinels where the master is.

redis-py's own search takes a wrong password for an outage, and some releases quote the password
in their error.
"""

from collections.abc import Sequence
from typing import Any

import redis

PATIENCE = 1.0  # with each Sentinel


class Sentinels:
    """What a SentinelConnectionPool asks. It keeps no connection, so threads and forks share it."""

    def __init__(self, addresses: Sequence[tuple[str, int]], options: dict[str, Any]) -> None:
        self._addresses = list(addresses)
        self._options = options | {"socket_timeout": PATIENCE, "socket_connect_timeout": PATIENCE}

    def discover_master(self, service: str) -> tuple[str, int]:
        addresses, errors = self._addresses, []
        for turn, address in enumerate(addresses):
            try:
                master = self._ask(address, service)
            except redis.RedisError as error:
                errors.append(error)
            else:
                self._addresses = addresses[turn:] + addresses[:turn]  # it is asked first next time
                return master
        for refusal in errors:
            if isinstance(refusal, redis.AuthenticationError):
                advice = "its password goes in the URL's query, as sentinel_password"
                raise redis.AuthenticationError(f"a Sentinel refuses us ({advice}): {refusal}")
        causes = "; ".join(map(str, errors))
        raise redis.ConnectionError(f"no Sentinel names a master: {causes}") from errors[-1]

    def _ask(self, address: tuple[str, int], service: str) -> tuple[str, int]:
        options: dict[str, Any] = dict(self._options, host=address[0], port=address[1])
        connection = options.pop("connection_class", redis.Connection)(**options)
        try:
            connection.send_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", service)
            reply = connection.read_response()
        finally:
            connection.disconnect()
        if not reply:
            raise redis.ResponseError(f"{address[0]}:{address[1]} knows no service {service!r}")
        return reply[0].decode(), int(reply[1])
