"""Prefetch: claiming several tiny jobs at once, and recalling them when one turns out long."""

import math
import time
from collections.abc import Sequence

from jobpool.engines.claiming import in_flight
from jobpool.engines.claiming.in_flight import (
    BUFFERED,
    PREFETCH_AT,
    PREFETCH_END,
    RECALLED,
    UNDER_WAY,
)
from jobpool.engines.claiming.recovery import buffered_outcomes, unstarted_or_done
from jobpool.pool.engine import WorkerIdentity
from jobpool.pool.log import log
from jobpool.queue.claims import Claim, Claims, Outcome

PREFETCH_WORK = 0.004  # seconds that a prefetch should take
TINY = 0.0015  # a job that takes longer is claimed singly
LARGEST_PREFETCH = 256
POLL_INTERVAL, OVERDUE, WATCHED_FOR = 0.005, 0.01, 1.0
RECALL_SETTLES = 0.002  # far longer than a write takes to reach another core


def next_prefetch_size(jobs: int, took: float) -> int:
    """How many jobs fill a prefetch at the last one's pace, but at most twice as many as it had."""
    if not jobs or took > jobs * TINY:
        return 1
    return max(1, min(2 * jobs, int(PREFETCH_WORK * jobs / max(took, 1e-6)), LARGEST_PREFETCH))


class Recall:
    """Takes from living workers, in the housekeeper, the jobs that they hold but do not run."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._idle_since: dict[tuple[WorkerIdentity, int], float] = {}  # by worker and ticket
        self._recalled: dict[WorkerIdentity, int] = {}  # the end of the last recall

    def overdue_prefetches(self, workers: Sequence[WorkerIdentity]) -> float:
        """Recall what waits behind a long job. Returns the seconds until it must look again."""
        now, pause, ends = time.monotonic_ns(), math.inf, {}
        for worker in workers:
            end, age = worker.scratch[PREFETCH_END], (now - worker.scratch[PREFETCH_AT]) / 1e9
            if age < WATCHED_FOR:
                pause = POLL_INTERVAL
            if end and age > OVERDUE and self._recalled.get(worker) != end:
                ends[worker] = end
        self._recall(ends)
        return pause

    def stranded_jobs(self, held: dict[WorkerIdentity, list[int]], after: float) -> None:
        """Recall what has not run for so long: a failover lost its acknowledgement, or the worker
        is frozen, or its connection hangs."""
        now, before = time.monotonic(), self._idle_since
        self._idle_since, ends = {}, {}
        self._recalled = {w: self._recalled.get(w, 0) for w in held}
        for worker, tickets in held.items():
            marks = in_flight.marks_of(worker) if tickets else {}
            idle = [(worker, t) for t in tickets if marks.get(t) not in UNDER_WAY]
            self._idle_since |= {key: before.get(key, now) for key in idle}
            if late := [key[1] for key in idle if now - self._idle_since[key] > after]:
                log.warning("worker %d is not running %d job(s) in its name", worker.pid, len(late))
                ends[worker] = max(late) + 1
        self._recall(ends)

    def _recall(self, ends: dict[WorkerIdentity, int]) -> None:
        """Settle each worker's tickets below an end, but for those that it has under way."""
        if not ends:
            return
        for worker, end in ends.items():
            worker.scratch[RECALLED] = max(worker.scratch[RECALLED], end)
        time.sleep(RECALL_SETTLES)
        # The marks first: a ticket that has lost its mark by now has left Redis before.
        marks = {in_flight.worker_name(worker): in_flight.marks_of(worker) for worker in ends}
        held = self._claims.tickets(marks)
        idle, buffered = {}, {}
        for (name, its_marks), (worker, end) in zip(marks.items(), ends.items(), strict=True):
            buffered[name] = buffered_outcomes(worker, its_marks)
            # If the buffer has been deleted, only the worker still has its outcomes.
            stay = {t for t, mark in its_marks.items() if mark in (*UNDER_WAY, BUFFERED)}
            stay -= buffered[name].keys()
            idle[name] = [ticket for ticket in held[name] if ticket < end and ticket not in stay]

        def decide(claim: Claim) -> Outcome:
            outcome = buffered[claim.worker].get(claim.ticket)
            return outcome or unstarted_or_done(claim, marks[claim.worker].get(claim.ticket))

        self._claims.settle("alive", idle, decide)
        self._recalled |= ends
