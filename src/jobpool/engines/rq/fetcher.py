"""What stands in for RQ's blocking pop: orders are obeyed, and a taken job is always on record."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NoReturn

from rq import worker_registration
from rq.exceptions import DequeueTimeout

from jobpool.engines.faults import backoff
from jobpool.engines.idle import MOST_PEEKS, PEEK, POLL, Peeks
from jobpool.engines.rq.claims import (
    ENDING,
    ENROLLED,
    HEX_NAMED,
    Claim,
    Suspended,
    Why,
    worker_name,
)
from jobpool.engines.rq.compat import unhookable
from jobpool.engines.rq.parameters import ParameterPublisher
from jobpool.engines.rq.server import AWAY, RETRY, Server
from jobpool.pool.engine import Dismissed, Ending, Worker
from jobpool.pool.log import Outage
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcomes import is_prime_suspect

GLOB_REFRESH = 1.0
OWN_HEARTBEAT = 10.0  # RQ's worker sends its own, so it may not queue for longer

Dequeued = tuple[Any, Any] | None  # a job and its queue


class Postponed(Exception):
    """The claimed job has to wait for its turn in quarantine."""


class Fetcher:
    """Claims each job for RQ's worker, and ends the claim once RQ has recorded an outcome."""

    def __init__(self, worker: Worker, server: Server) -> None:
        self.worker, self.server = worker, server
        self.rq_worker, self.claims = server.rq_worker, server.claims
        worker.record.scratch[ENROLLED] = HEX_NAMED
        self.name = worker_name(worker.record)
        self.claim: Claim | None = None
        self.in_backlog = False  # from a claim until there is nothing to take
        self.error: Exception | None = None
        self.parameters = ParameterPublisher(self.claims.new_connection)
        self._outage = Outage(f"worker {worker.pid} of {worker.group}")
        self._peeks = Peeks(self.claims.new_connection)
        self._unsettled: Callable[[], None] | None = None
        self._popped = self._listed = False
        self._globs_due = self._resume_at = self._backoff = 0.0
        self._quarantine = ExitStack()

    def next_job(self, dequeue: Callable[[], Dequeued], timeout: float) -> Dequeued:
        """`dequeue` is RQ's, which calls `pop`. None ends RQ's loop; DequeueTimeout repeats it."""
        worker, deadline = self.worker, time.monotonic() + timeout
        if not worker.is_ready and not self._get_ready(dequeue):
            return None
        while True:
            try:
                self._settle()
                may_take = worker.may_take()
                if worker.stopping:
                    return None
                if self._follow_globs() or time.monotonic() > deadline:
                    raise DequeueTimeout(timeout)  # for RQ's heartbeat and maintenance
                self._stay_listed()
                if not may_take:
                    self._rest("idle")
                    worker.wait(1)
                elif (rest := self._resume_at - time.monotonic()) > 0:
                    worker.wait(rest)
                elif found := self._try_for_job(dequeue, deadline):
                    return found
            except Postponed:
                self._unsettled = partial(self.claims.settle, self.name, "postponed", quietly=True)
                self._resume_at = time.monotonic() + RETRY  # it may be the only job
            except AWAY as error:
                self._quarantine.close()
                self._held_up(str(error))
                self._peeks.watch([])
                self.server.reconnect()
                self._listed = False
                # A claim may have been made whose reply was lost.
                self._unsettled = self._unsettled or partial(
                    self.claims.settle, self.name, "unsure"
                )
                if worker.stopping:
                    return None
                worker.wait(RETRY)

    def pop(self, queue_keys: Sequence[str]) -> tuple[str, str] | None:
        self._popped = True
        if not self.worker.is_ready:
            return None
        if self.claim:  # RQ asks again, for that job has been deleted
            self.done()
            self._settle()
        self.claim = self.claims.claim(self.name, self.worker.recover_after, queue_keys)
        if not self.claim:
            self._held_up("")
        elif is_prime_suspect(self.claim.deaths) and not self.claim.failure:
            self._enter_quarantine()
        self.in_backlog |= bool(self.claim)
        return self.claim and self.claim[:2]

    def done(self) -> None:
        """RQ has had the job. Unless Redis shows an outcome, it goes back."""
        ending = self.worker.record.scratch[ENDING]
        death = "" if ending == Ending.INTERRUPTED else "left it without an outcome"
        # Only a job that met no trouble can be one that its worker class chose to pass over.
        why: Why = "done" if ending == Ending.SUCCEEDED else "unsure"
        cause = self.worker.cause if ending == Ending.INTERRUPTED else ""  # the horse's
        again = bool(cause and self._backoff)  # the log has told of this trouble
        self._unsettled = partial(self.claims.settle, self.name, why, death, quietly=again)
        self._quarantine.close()
        self._held_up(cause)
        # What kept this job from starting may do the same to the next.
        self._backoff = backoff(self._backoff) if ending == Ending.INTERRUPTED else 0
        self._resume_at = time.monotonic() + self._backoff

    def _enter_quarantine(self) -> None:
        """Run a job that one more death may fail apart from others like it."""
        if not self._quarantine.enter_context(self.worker.quarantine()):
            self._quarantine.close()
            raise Postponed

    def _held_up(self, cause: str) -> None:
        """Tell the log, once, and `status` why no job can start; "" when one can again."""
        if cause:
            self._outage.began(cause)
        elif self._outage.cause is None:
            return
        else:
            self._outage.ended()
        self.worker.cause = cause

    def refuse_stray(self, found: Dequeued) -> NoReturn:
        if found:
            job, queue = found
            queue.push_job_id(job.id, at_front=True)
            self.rq_worker.connection.lrem(f"{queue.key}:intermediate", 1, job.id)
        raise unhookable("jobs are not taken through Queue.dequeue_any and Queue.lpop")

    def _get_ready(self, dequeue: Callable[[], Dequeued]) -> bool:
        found = dequeue()  # a dry run, in which `pop` takes nothing
        if not self._popped:
            self.refuse_stray(found)
        try:
            self.worker.ready()
        except Dismissed:
            return False
        return True

    def _settle(self) -> None:
        if self._unsettled:
            self._unsettled()
            self._unsettled = self.claim = None
            self.worker.record.scratch[ENDING] = Ending.SUCCEEDED

    def _try_for_job(self, dequeue: Callable[[], Dequeued], deadline: float) -> Dequeued:
        worker, asked_at = self.worker, time.monotonic()
        try:
            if found := dequeue():
                return found
            if worker.burst and self.server.enqueue_due():  # what is due belongs to this burst
                if found := dequeue():
                    return found
                worker.drained(asked_at)
        except Suspended:
            self._rest("suspended")
            worker.drained(asked_at)
            worker.wait(1)
            return None
        self._rest("idle")
        if worker.burst:
            worker.wait(0.02)
        else:
            may_change = self.server.follows_globs or self.claims.paused_keys
            longest = GLOB_REFRESH if may_change else PEEK + 1
            self._wait_in_turn(max(0, min(longest, deadline - asked_at)))
        return None

    def _wait_in_turn(self, longest: float) -> None:
        """One worker of a group waits, and the rest queue behind it, or a job would wake all."""
        keys = [key for key in self.rq_worker.queue_keys() if key not in self.claims.paused_keys]
        try:
            with self.worker.idle_turn(OWN_HEARTBEAT) as has_turn:
                if has_turn:
                    self._peeks.watch(keys[:MOST_PEEKS])
                    self._peeks.start()
                    peeks = self._peeks.under_way()
                    for found in self.worker.wait(
                        POLL if keys[len(peeks) :] else longest, [*peeks]
                    ):
                        self._peeks.finish(peeks[found])
        except RedisUnavailable:  # the next claim shows whether that was an outage
            self._peeks.watch([])
            self.worker.wait(POLL)

    def _rest(self, state: str) -> None:
        """Make up for what the hooks leave out between the jobs of a backlog."""
        if self.in_backlog:
            self.in_backlog = False
            self.rq_worker.heartbeat()
        if self.rq_worker.get_state() != state:
            self.rq_worker.set_state(state)

    def _follow_globs(self) -> bool:
        """Returns whether the queues have changed."""
        if not self.server.follows_globs or time.monotonic() < self._globs_due:
            return False
        rq_worker, names = self.rq_worker, self.server.queue_names()
        self._globs_due = time.monotonic() + GLOB_REFRESH
        if names == rq_worker.queue_names():
            return False
        self._listed = False
        worker_registration.unregister(rq_worker)
        rq_worker.queues = list(map(self.server.queue, names))
        rq_worker._ordered_queues = rq_worker.queues[:]
        return True

    def _stay_listed(self) -> None:
        """An outage, or a long wait for a slot, can cost a worker its place in `rq info`."""
        rq_worker = self.rq_worker
        if not self._listed:
            if not rq_worker.connection.hexists(rq_worker.key, "birth"):
                rq_worker.connection.delete(rq_worker.key)
                rq_worker.register_birth()
            record = {"queues": ",".join(rq_worker.queue_names()), "state": rq_worker.get_state()}
            rq_worker.connection.hset(rq_worker.key, mapping=record)
            worker_registration.register(rq_worker)
            self._listed = True
        if not (rq_worker.pubsub_thread and rq_worker.pubsub_thread.is_alive()):
            rq_worker.subscribe()  # RQ 1 stops listening for commands at the first error
