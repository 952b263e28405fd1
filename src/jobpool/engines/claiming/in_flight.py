"""The jobs that a worker has in flight, as marks in its scratch.

Redis knows which jobs a worker holds. Only these marks tell which of them have begun or ended,
and they outlive the worker. Each change is one aligned word, so a kill cannot tear it.
"""

import time

from jobpool.config import QueueList
from jobpool.pool.engine import WorkerIdentity

# A ticket's mark. A lane holds `ticket * 4 + mark`, or 0.
WAITING, RUNNING, INTERRUPTED, DONE = range(4)
# It has ended, and its outcome is in the buffer. The lane holds `ticket * -4`, so that 0.1.0 finds
# no mark and runs the job again, where DONE would have it store None as the result.
BUFFERED = 4
UNDER_WAY = (RUNNING, INTERRUPTED)  # until Redis has its outcome, if that is no plain success

NEXT_TICKET = 0  # 0 until the worker has reached Redis
PREFETCH_END = 1  # while a prefetch is under way: the first ticket beyond it
PREFETCH_AT = 2  # when the last prefetch began, in nanoseconds
RECALLED = 3  # the housekeeper's: no ticket below it may start
FIRST_LANE = 8


def worker_name(worker: WorkerIdentity) -> str:
    """Resque's worker id. The token makes it unique among containers that share a hostname and
    process ids, and keeps a Ruby worker on this host from pruning it as one of its own dead."""
    queues = ",".join(QueueList.parse(worker.group).patterns)
    return f"{worker.host}-{worker.token}:{worker.pid}:{queues}"


def is_sibling(name: str, worker: WorkerIdentity) -> bool:
    """Whether the worker of that name has the same manager."""
    return name.startswith(f"{worker.host}-{worker.token}:")


def host_of(worker: str) -> str:
    """The hostname in a worker's id."""
    return worker.partition(":")[0].rpartition("-")[0]


def marks_of(worker: WorkerIdentity) -> dict[int, int]:
    """By ticket."""
    lanes = filter(None, worker.scratch[FIRST_LANE:].tolist())
    return {abs(lane) >> 2: lane & 3 if lane > 0 else BUFFERED for lane in lanes}


class InFlight:
    """The marks as their own worker keeps them."""

    def __init__(self, worker: WorkerIdentity) -> None:
        self.words = worker.scratch
        self._lanes: dict[int, int] = {}
        self._free = list(range(len(self.words) - 1, FIRST_LANE - 1, -1))
        self.next_ticket = 1

    def receive(self, count: int) -> None:
        """The next ticket has been used, and brought so many jobs."""
        words, lanes, free, first = self.words, self._lanes, self._free, self.next_ticket
        for ticket in range(first, first + count):
            lanes[ticket] = lane = free.pop()
            words[lane] = ticket << 2
        self.next_ticket = words[NEXT_TICKET] = max(first + max(count, 1), words[RECALLED])

    def is_recalled(self, ticket: int) -> bool:
        return ticket < self.words[RECALLED]

    def start(self, ticket: int) -> bool:
        """False if the housekeeper has recalled the job.

        This marks and then looks; the housekeeper recalls, lets milliseconds pass, and then
        looks. One of the two must see the other, so no lock is needed on the path of every job.
        """
        words, lane = self.words, self._lanes[ticket]
        words[lane] = ticket << 2 | RUNNING
        if ticket < words[RECALLED]:
            words[lane] = ticket << 2
            return False
        return True

    def mark(self, ticket: int, mark: int) -> None:
        self.words[self._lanes[ticket]] = ticket << 2 | mark

    def mark_buffered(self, ticket: int) -> None:
        self.words[self._lanes[ticket]] = -ticket << 2

    def remove(self, tickets: list[int]) -> None:
        """Redis has confirmed that these are settled."""
        words, lanes, free = self.words, self._lanes, self._free
        for ticket in tickets:
            lane = lanes.pop(ticket)
            words[lane] = 0
            free.append(lane)

    def open_prefetch(self, to_come: int, grace: float) -> None:
        self.renew_prefetch(grace)
        self.words[PREFETCH_END] = self.next_ticket + to_come

    def renew_prefetch(self, grace: float) -> None:
        """Have the prefetch count as begun `grace` seconds from now."""
        self.words[PREFETCH_AT] = time.monotonic_ns() + int(grace * 1e9)

    def close_prefetch(self) -> None:
        self.words[PREFETCH_END] = 0
