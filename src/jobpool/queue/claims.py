"""Claims: jobs that Redis holds in a worker's name, by ticket, until their outcome is settled.

Nothing here knows a queue's key or looks into a job. That is the `Format`'s part.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from jobpool.queue import checkpoints
from jobpool.queue.connection import Argument, Connection
from jobpool.queue.format import Format

PAGE_BYTES = 1024 * 1024  # of outcomes in one script
LARGE = 16 * 1024  # a larger job or result is settled on its own, and counts towards a page
WORKERS_PER_HEARTBEAT = 16  # in one script, which lists up to a thousand tickets for each

WorkerFound = Literal["alive", "dead", "silent"]


class Claim(msgspec.Struct, gc=False):
    """A job that Redis holds in a worker's name."""

    worker: str
    ticket: int
    queue: str
    raw: bytes
    format: Format
    is_changed: bool = False  # `raw` is no longer what Redis holds

    def go_on_from(self, cursor: str) -> None:
        """Have the job start at this checkpoint if it runs again."""
        self.raw, self.is_changed = checkpoints.with_cursor(self.format, self.raw, cursor), True


class Outcome(NamedTuple):
    """Where a claimed job goes. `settle` in outcomes.lua carries it out."""

    ticket: int
    to: Literal["done", "back", "later", "failed", "successes"]
    counter: Literal["", "processed", "failed"] = ""  # which of the totals go up
    data: bytes = b""  # the job as it goes on, if changed, or its failure record
    delay: int = 0  # microseconds
    id: str = ""
    run: str = ""
    result: bytes = b""
    keep: int = 0  # milliseconds
    error: bytes = b""  # of the attempt, as JSON: a Failure or null. Empty if the job never began.
    batch: str = ""
    notice: bytes = b""  # of a failure: the job that calls the `on_failure` hooks
    queue: str = ""  # to which it goes back, now or later, if not to its own
    rest: int = 0  # microseconds for which no other job of its limit's key is to start
    held_bytes: int = 0  # the size of the claimed job; the only field that is not sent

    @property
    def size(self) -> int:
        """The bytes that Redis handles to carry it out."""
        return (
            self.held_bytes + len(self.data) + len(self.result) + len(self.error) + len(self.notice)
        )

    @property
    def follows_from_success(self) -> bool:
        """Whether anybody who knows that the job succeeded could write this outcome."""
        return self.to == "done" and not self.result

    @property
    def in_words(self) -> str:
        if self.to == "later":
            return f"it will be tried again in {self.delay / 1e6:.1f} s"
        return "see `jobpool failed list`" if self.to == "failed" else "it goes back to its queue"


def pages(outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Split outcomes into what one script may take: PAGE_BYTES, or a single larger one.

    Jobs go back last first, so that they lie in their old order.
    """
    found: list[list[Outcome]] = []
    room = 0
    for outcome in sorted(outcomes, key=lambda o: -o.ticket if o.to == "back" else o.ticket):
        if (size := outcome.size) > room or not found:
            found.append([])
            room = PAGE_BYTES
        found[-1].append(outcome)
        room -= size
    return found


def flatten(page: list[Outcome]) -> list[Any]:
    """A page as a script's arguments. Small successes that are alike go as one outcome."""
    sent: list[Outcome] = []
    alike = defaultdict[tuple[int, str], list[Outcome]](list)
    for outcome in page:
        is_small_success = outcome.to == "done" and len(outcome.result) <= LARGE
        (alike[outcome.keep, outcome.batch] if is_small_success else sent).append(outcome)
    sent += map(_as_one, alike.values())
    return [field for outcome in sent for field in outcome[:-1]]


def _as_one(successes: list[Outcome]) -> Outcome:
    if len(successes) == 1:
        return successes[0]
    rows = [(str(each.ticket), each.id, each.run, each.result.decode()) for each in successes]
    columns = msgspec.json.encode(list(zip(*rows, strict=True)))
    return Outcome(0, "successes", data=columns, keep=successes[0].keep, batch=successes[0].batch)


class Claims:
    """Reads and settles workers' claims from outside, as the housekeeper does.

    It works on several workers in each round trip: many prefetches may run long at one moment.
    """

    def __init__(self, connection: Connection, format: Format) -> None:
        self.connection, self.format = connection, format

    def heartbeat(self, workers: Sequence[str], lease: float) -> tuple[list[list[int]], list[str]]:
        """Renew these workers' leases. Returns their tickets, and any pool's silent workers."""
        self.connection.drop_if_stale()
        held: list[list[int]] = []
        for start in range(0, len(workers) or 1, WORKERS_PER_HEARTBEAT):
            some = workers[start : start + WORKERS_PER_HEARTBEAT]
            tickets, silent = self.connection.run(self.format.heartbeat, round(lease * 1e6), *some)
            held += [list(map(int, each)) for each in tickets]
        return held, [name.decode() for name in silent]

    def tickets(self, workers: Iterable[str]) -> dict[str, list[int]]:
        """The tickets that each worker holds."""
        self.connection.drop_if_stale()
        requests = {name: ("HKEYS", self.connection.keys.held + name) for name in workers}
        replies = self.connection.call_each(list(requests.values()))
        return {name: list(map(int, held)) for name, held in zip(requests, replies, strict=True)}

    def settle(
        self, found: WorkerFound, held: Mapping[str, list[int]], decide: Callable[[Claim], Outcome]
    ) -> list[bool]:
        """Carry out `decide` for these tickets. Returns whether each worker is now forgotten."""
        run_each, format = self.connection.run_each, self.format
        # The last first, so that jobs which go back lie in their old order.
        left = {name: sorted(tickets, reverse=True) for name, tickets in held.items()}
        while left := {name: tickets for name, tickets in left.items() if tickets}:
            read = run_each(format.read_held, [(name, *tickets) for name, tickets in left.items()])
            calls: list[Sequence[Argument]] = []
            for (name, tickets), entries in zip(left.items(), read, strict=True):
                page = zip(tickets, entries, strict=False)
                settled = [decide(self._claim(name, n, *job)) for n, job in page if job[0]]
                calls += [(name, found, *flatten(part)) for part in pages(settled)]
                del tickets[: len(entries)]
            run_each(format.settle, calls)
        return list(map(bool, run_each(format.settle, [(name, found) for name in held])))

    def _claim(self, worker: str, ticket: int, entry: bytes, cursor: bytes | None) -> Claim:
        _, queue, raw = entry.split(b"\0", 2)
        claim = Claim(worker, ticket, queue.decode(), raw, self.format)
        if cursor:
            claim.go_on_from(cursor.decode())
        return claim
