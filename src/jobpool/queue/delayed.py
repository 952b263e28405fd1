"""Moving delayed jobs to their queues once they are due: ours, and those of other clients."""

from collections.abc import Callable

from jobpool.queue import scripts
from jobpool.queue.batches import Batches
from jobpool.queue.client import Client
from jobpool.queue.failed import FailedList
from jobpool.queue.format import format_of

START = ("-inf", 0)


def promote(client: Client) -> tuple[float | None, bool]:
    """Move a page of our own. Returns the seconds to the next, and whether others' are due."""
    micros, foreign, batches = client.run(format_of(client.keys).promote)
    if batches:
        Batches(client).attend_to_due(batches)
        micros = 0
    return micros and micros / 1e6, bool(foreign)


def promote_foreign(client: Client, serves: Callable[[str], bool]) -> None:
    """Move the due items of resque-scheduler and node-resque whose queues `serves` accepts.

    The others are left to those schedulers, which run their own hooks when they move them.
    """
    ours, place = set[bytes](), START
    while place[0]:
        second, index, left = client.run(scripts.PROMOTE_FOREIGN, *place, *ours)
        if found := {name for name in left if serves(name.decode(errors="replace"))}:
            ours |= found  # and the same page again
        else:
            place = second, index
    FailedList(client).admit_misdirected()
