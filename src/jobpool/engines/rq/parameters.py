"""Publishing the names of a function's parameters. RQ knows its functions only as they run."""

import contextlib
from collections.abc import Callable

from jobpool.queue import parameters
from jobpool.queue.connection import Connection
from jobpool.queue.errors import RedisUnavailable

MOST_NAMES = 1000


class ParameterPublisher:
    """Publishes those of each function once in a worker's life."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect, self._seen = connect, set[str]()

    def first_sight(self, description: str | None) -> str | None:
        """In the worker: the function that a job's description names, if it is new here."""
        name, is_call, _ = (description or "").partition("(")
        if not is_call or name in self._seen or len(self._seen) >= MOST_NAMES:
            return None
        self._seen.add(name)
        return name

    def publish(self, name: str) -> None:
        """In the process that has run it, and so imported it. That may be a work horse."""
        fields = parameters.encoded([(name, parameters.loaded(name))])
        with contextlib.suppress(RedisUnavailable), contextlib.closing(self._connect()) as redis:
            parameters.publish(redis, fields)
