"""Pauses that hold on every host: of single queues, or of everything.

They are set in the fleet's namespace. An engine whose jobs are elsewhere gets a copy there, so that
every claim can obey them in its own script.
"""

import contextlib
import shlex
from collections.abc import Collection

from jobpool.queue import scripts
from jobpool.queue.client import Client
from jobpool.queue.connection import Connection, pairs
from jobpool.queue.errors import RedisUnavailable
from jobpool.store import Pause

EVERYWHERE = ""  # in place of a queue's name
MOST_NAMED = 5


def set_pause(connection: Connection, queue: str, paused: bool) -> None:
    connection.run(scripts.PAUSE, queue, int(paused))


def read_pauses(connection: Connection) -> dict[str, int]:
    """When each began, by queue."""
    stored = pairs(connection.call("HGETALL", connection.keys.paused))
    return {queue.decode(): int(since) for queue, since in stored}


def copy_pauses(source: Client, target: Client | Connection) -> None:
    """Bring a store up to date. A copy that comes late, or goes to its source, changes nothing."""
    if version := source.call("GET", source.keys.pauses_changed):
        # The version is read first, so that it is never newer than the pauses.
        target.run(scripts.COPY_PAUSES, version, *source.call("HGETALL", source.keys.paused))


def try_copying_pauses(source: Client | None, target: Client | Connection) -> None:
    """For a worker that starts: its store may have been unknown to whoever set a pause."""
    with contextlib.suppress(RedisUnavailable):  # the housekeeper goes on trying
        if source:
            copy_pauses(source, target)


def described(paused: Collection[str]) -> list[Pause]:
    """For `status`."""
    found = []
    if EVERYWHERE in paused:
        found.append(Pause("`jobpool pause --everywhere`", "`jobpool resume --everywhere`"))
    if queues := sorted(set(paused) - {EVERYWHERE}):
        first, *others = (shlex.quote(queue[:100]) for queue in queues[:MOST_NAMED])
        more = f" and {len(queues) - MOST_NAMED:,} more" if queues[MOST_NAMED:] else ""
        likewise = f" (also {', '.join(others)}{more})" if others else ""
        cause = f"`jobpool pause --queue {first}`{likewise}"
        remedy = f"`jobpool resume --queue {'NAME' if others else first}`"
        found.append(Pause(cause, remedy, set(queues)))
    return found
