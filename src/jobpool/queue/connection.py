"""One connection to Redis, on which nothing is ever sent twice behind the caller's back.

redis-py's client retries, pools and converts replies. Its bare connection does none of that,
which is what a queue needs, and takes half the time.
"""

import contextlib
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from ssl import SSLCertVerificationError
from typing import Any

import hiredis
from redis import exceptions

from jobpool.config import redact
from jobpool.queue.errors import RedisUnavailable, RedisUnusable
from jobpool.queue.keys import Keys
from jobpool.queue.scripts import Script

Argument = bytes | str | int | float
Command = tuple[Argument, ...]

TROUBLE = (exceptions.RedisError, OSError)
LASTING = (exceptions.AuthenticationError, exceptions.NoPermissionError, SSLCertVerificationError)
# Lasting too, though redis-py has no class for them.
LASTING_REFUSAL = re.compile(
    "DB index is out of range|not allowed in cluster mode|user executing the script|ACL failure"
    "|unknown (Redis )?command",
    re.IGNORECASE,
)

CHUNK = 64 * 1024
BUFFERED_RATE = 1024 * 1024  # bytes a second at which a proxy is taken to pass on its buffer
PROBE_TIMEOUT = 1.0

pack: Callable[[Any], bytes] = hiredis.pack_command


class Connection:
    """One socket to Redis. It opens on first use, and again after a failure."""

    def __init__(self, connection: Any, address: str, keys: Keys) -> None:
        self._connection, self.address, self.keys = connection, address, keys

    def call(self, *command: Argument) -> Any:
        self.send(command)
        return self.read()

    def attempt(self, *command: Argument) -> Any:
        """As `call`, but a refusal gives None."""
        self.send(command)
        return None if isinstance(reply := self.read(refusable=True), Exception) else reply

    def call_each(self, commands: Sequence[Command]) -> list[Any]:
        if commands:
            self.send(*commands)
        return [self.read() for _ in commands]

    def run(self, script: Script, *arguments: Argument) -> Any:
        self.send(self.invocation(script, *arguments))
        try:
            return self._connection.read_response()
        except exceptions.NoScriptError:
            return self.call("EVAL", script.source, 0, self.keys.prefix, *arguments)
        except TROUBLE as error:
            raise self.failure(error) from None

    def run_each(self, script: Script, calls: Sequence[Sequence[Argument]]) -> list[Any]:
        """In two round trips, however many: the first call sees to it that Redis has the script."""
        first = [self.run(script, *arguments) for arguments in calls[:1]]
        return first + self.call_each([self.invocation(script, *rest) for rest in calls[1:]])

    def invocation(self, script: Script, *arguments: Argument) -> Command:
        return ("EVALSHA", script.sha, 0, self.keys.prefix, *arguments)

    def peek(self, key: str, timeout: float, *, polled: bool = False) -> Command:
        """A command that answers with a list's first item once it has one, and takes nothing.

        `polled` is whether the caller will read only once the reply is there.
        """
        if not polled:
            timeout = min(timeout, self.timeout / 2)  # or it would seem an outage
        return ("BLMOVE", key, key, "LEFT", "LEFT", timeout)

    def send(self, *commands: Command) -> None:
        self._send(b"".join(map(pack, commands)))

    def call_packed(self, packed: bytes) -> Any:
        """As `call`, for a long command that is packed once and sent often."""
        self._send(packed)
        return self.read()

    def _send(self, packed: bytes) -> None:
        try:
            if self._connection._sock is None:
                self._connection.connect()
            if len(packed) <= CHUNK:
                self._connection.send_packed_command([packed], check_health=False)
            else:
                send_large(self._connection, self._connection.send_packed_command, packed)
        except TROUBLE as error:
            raise self.failure(error) from None

    def read(self, refusable: bool = False) -> Any:
        """The next reply. A refusal is raised, unless `refusable`: then it is returned."""
        try:
            return self._connection.read_response()
        except TROUBLE as error:
            if refusable and isinstance(error, exceptions.ResponseError):
                return error
            raise self.failure(error) from None

    @property
    def is_open(self) -> bool:
        return self._connection._sock is not None

    @property
    def timeout(self) -> float:
        """The seconds of silence that count as an outage."""
        return float(self._connection.socket_timeout)

    def has_reply(self) -> bool:
        try:
            return bool(self._connection.can_read())
        except TROUBLE as error:
            raise self.failure(error) from None

    def fileno(self) -> int:
        return int(self._connection._sock.fileno())

    def drop_if_stale(self) -> None:
        """Notice that the server hung up while nothing has been sent, when it costs no job."""
        try:
            if self._connection._sock is not None and self._connection.can_read():
                self.close()
        except TROUBLE:
            self.close()

    def drop_if_unanswered(self) -> None:
        """Find out with a harmless request whether the connection was dropped without notice."""
        try:
            if self._connection._sock is not None:
                self.send(("TIME",))  # the documented ACL has no PING
                if self._connection.can_read(PROBE_TIMEOUT):
                    self.read()
                else:
                    self.close()
        except TROUBLE:
            self.close()

    def close(self) -> None:
        self._connection.disconnect()

    def failure(self, error: Exception) -> RedisUnavailable:
        """Close it, and return the exception to raise."""
        # Even after a mere refusal such as READONLY: the next connection looks for the master anew.
        self.close()
        kind = RedisUnusable if is_lasting(error) else RedisUnavailable
        return kind(redact(f"Redis at {self.address}: {error}"))


def send_large(connection: Any, send: Callable[..., None], packed: bytes) -> None:
    """Send in chunks, each with a timeout of its own, so that only silence is an outage."""
    view = memoryview(packed)
    # Else the kernel takes megabytes at once, and sends them during the wait for the reply.
    with contextlib.suppress(OSError):  # a unix socket has no such option
        connection._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * CHUNK)
    send([view[start : start + CHUNK] for start in range(0, len(view), CHUNK)], check_health=False)
    connection.can_read(len(packed) / BUFFERED_RATE)  # a proxy's progress cannot be seen


def pairs(reply: list[bytes] | dict[bytes, bytes]) -> Iterator[tuple[bytes, bytes]]:
    """A hash's fields and values. An app's own connection may speak RESP3, which sends a map."""
    if isinstance(reply, dict):
        return iter(reply.items())
    return zip(reply[::2], reply[1::2], strict=True)


def is_lasting(error: BaseException | None) -> bool:
    """Whether this is a refusal that waiting will not mend."""
    while isinstance(error, exceptions.RedisError) and not isinstance(error, LASTING):
        if LASTING_REFUSAL.search(str(error)):
            return True
        error = error.__cause__ or error.__context__  # redis-py wraps the socket's errors
    return isinstance(error, LASTING)
