"""One task: from the claimed bytes, through Celery's tracer, to an outcome."""

import functools
import logging
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Task, signals, states
from celery.app import trace
from celery.exceptions import SoftTimeLimitExceeded
from celery.worker import strategy
from celery.worker.request import Request
from msgspec.structs import replace

from jobpool.engines.celery import failures, telemetry
from jobpool.engines.celery.delivery import Delivery, Reader, envelope_of, name_of
from jobpool.engines.celery.events import announce_receipt
from jobpool.engines.celery.loss import Cause, Loss, postponed, redelivered
from jobpool.engines.celery.node import Node
from jobpool.engines.celery.rate_limits import as_sent, has_passed_by, once_more
from jobpool.engines.celery.revocations import Revocations
from jobpool.engines.celery.terminations import END_SOFTLY
from jobpool.engines.celery.time_limits import limits_of, soft_limit
from jobpool.engines.claiming.fetcher import Fetcher
from jobpool.engines.claiming.in_flight import WAITING
from jobpool.engines.claiming.loop import Loop
from jobpool.engines.faults import exit_status
from jobpool.integrations import opentelemetry
from jobpool.pool.engine import (
    Attempt,
    Ending,
    Interrupt,
    JobAborted,
    JobCancelled,
    JobTimeout,
    Shutdown,
    throw,
)
from jobpool.pool.log import log
from jobpool.pool.processes import leave
from jobpool.queue import celery, outcomes
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.errors import BadPayload, RedisUnavailable
from jobpool.queue.failure import Failure
from jobpool.queue.keys import queue_of
from jobpool.queue.payload import Meta, Payload

NO_META = Meta()
MOST_PREFETCHABLE = 2000  # characters of task names that go with each claim
CAUSES: dict[type, Cause] = {JobTimeout: "timeout", JobAborted: "aborted", Shutdown: "stopped"}

Result = tuple[Ending, Outcome | None]


class Executor(Loop[Delivery]):
    """Does for each task what Celery's consumer, strategy and pool would."""

    def __init__(self, node: Node, fetcher: Fetcher, revocations: Revocations) -> None:
        super().__init__(fetcher)
        self.node, self._reader, self._tasks = node, Reader(node), node.app.tasks
        self._revocations = revocations
        self._running: Request | None = None
        self._attempt: Attempt | None = None  # the latest
        self._depth = 0  # of calls to tasks, as one may call another or itself
        signal.signal(END_SOFTLY, self._end_softly)
        self._tracers: dict[str, Callable[..., Any]] = {}
        self._limited = fetcher.rules.by_job
        self._makes_spans = telemetry.needs_our_spans()
        self._logs_receipt = strategy.logger.isEnabledFor(logging.INFO)

    def read(self, claim: Claim) -> Delivery | Outcome:
        try:
            envelope = envelope_of(claim.raw)
            meta = celery.meta_of(envelope) if "jobpool" in envelope else NO_META
            loss = Loss.of(envelope)
        except BadPayload as error:
            log.error("a message in %r went to the failed list unread: %s", claim.queue, error)
            return self._not_run(claim, outcomes.unreadable(claim, error))
        if celery.HOME in envelope:
            claim = replace(claim, queue=celery.home_of(envelope, claim.queue))
        message, rejections = None, list[bool]()
        try:
            name = name_of(message := self._reader.message(envelope))
            if (task := self._tasks.get(name)) is None:
                return self._not_run(
                    claim, failures.unknown(self.node, claim, meta, message, name), name
                )
            request = self._reader.request(
                message, task, on_reject=lambda _, __, requeue: rejections.append(requeue)
            )
            wait = self._seconds_to_eta(request) if request.eta else 0
        except Exception as error:
            return self._not_run(claim, failures.invalid(self.node, claim, message, error))

        delivery = Delivery(claim, Payload(name, None, meta), request, rejections)
        if request.eventer and not loss:
            announce_receipt(request)
        try:
            if self._is_revoked(request, meta, was_lost=bool(loss)):
                return outcomes.succeeded(claim, meta)
        except RedisUnavailable:  # it is asked about again once Redis is back
            return self._not_run(claim, outcomes.later(claim, meta, 0), is_new=False)
        except failures.NotStored:
            return self._not_run(claim, postponed(claim, meta), is_new=False)
        if loss:
            outcome = failures.lost(delivery, loss, limits_of(request, self.worker)[0])
            return self._not_run(claim, outcome or outcomes.succeeded(claim, meta), is_new=False)
        if wait > 0:
            raw = celery.write(celery.parse(claim.raw) | {celery.HOME: claim.queue})
            return self._not_run(claim, outcomes.later(replace(claim, raw=raw), meta, wait))
        if self._limited and as_sent(name) in self._limited and has_passed_by(envelope, meta):
            return self._not_run(claim, once_more(claim, meta, name))
        return delivery

    def _is_revoked(self, request: Request, meta: Meta, *, was_lost: bool) -> bool:
        """If it is, Celery has recorded that by now."""
        revocations, task = self._revocations, (request.id, request.request_dict)
        # Such a task may have been killed for `jobpool jobs cancel`, which sets no bit.
        had_begun = was_lost or request.delivery_info["redelivered"]
        is_listed = (had_begun or revocations.may_apply(*task)) and revocations.applies(*task)
        if not is_listed and (was_lost or not request.expires or not request.maybe_expire()):
            return False
        with failures.storing(request.humaninfo(), meta):
            if is_listed and had_begun:
                request._announce_revoked("terminated", True, signal.SIGKILL, False)
            else:
                reason = "revoked" if is_listed else "expired"
                request._announce_revoked(reason, False, None, not is_listed)
        return True

    def _end_softly(self, *_: object) -> None:
        """The task that it was meant for may have ended."""
        if (task := self._running) and self._revocations.may_apply(task.id, task.request_dict):
            raise SoftTimeLimitExceeded

    def run_alone(self, job: Delivery) -> Outcome | None:
        if not self._makes_spans:
            return self._run(job)
        with opentelemetry.around_job(job.observed()):
            return self._run(job)

    def _run(self, job: Delivery) -> Outcome | None:
        claim, request, jobs, due = job.claim, job.request, self.worker.jobs, job.payload.meta.at
        hard, soft = limits_of(request, self.worker)
        waited = max(self.fetcher.now - due, 0) / 1e6 if due > 0 else None
        attempt = jobs.begin(
            job.payload.name, queue_of(claim.queue), hard, waited, request.id, claim.ticket
        )
        # Unless somebody watches the request, a success need not pass through it.
        watched = type(request) is not Request or request.eventer is not None
        self._announce(request, attempt, watched)
        try:
            traced = self._trace(request, attempt, soft)
        except Exception as error:  # not the task's, but a hook's or the result store's
            traced = ExceptionInfo(), trace.TraceInfo(states.FAILURE, error), 0, None
            ending, outcome = self._raised(job, *traced[:2], was_stored=False)
        except BaseException as error:
            ending, outcome = self._cut_short(job, attempt, error, hard)
        else:
            value, info, runtime, shown = traced
            ending, outcome = self._raised(job, value, info) if info else (Ending.SUCCEEDED, None)
            if watched and not info:
                with failures.errors_logged(request.humaninfo()):
                    request.on_success((0, shown, runtime))
        if attempt.interrupt:  # Celery too ends such a process, for nobody knows its state
            jobs.kill_subprocesses(attempt)
            self.worker.stop()
        jobs.end(attempt, ending)
        return outcome

    def _announce(self, request: Request, attempt: Attempt, watched: bool) -> None:
        if self._logs_receipt:
            data = {"id": request.id, "name": request.name, "eta": request.eta}
            data |= {"args": request.argsrepr, "kwargs": request.kwargsrepr}
            strategy.logger.info(trace.LOG_RECEIVED, data, extra={"data": data})
        if signals.task_received.receivers:
            signals.task_received.send(sender=self.node, request=request)
        if watched:
            with failures.errors_logged(request.humaninfo()):
                request.on_accepted(self.worker.pid, attempt.started)
        elif not request.task.acks_late:
            request.acknowledged = True

    def _trace(self, request: Request, attempt: Attempt, soft: float | None) -> Any:
        tracer = self._tracers.get(request.type) or self._first_of(request.task)
        try:
            self._attempt, self._running, attempt.on_interrupt = attempt, request, throw
            self._depth = 0
            if not soft:
                return tracer(request.id, request.args, request.kwargs, request.request_dict)
            with soft_limit(request, self.worker, attempt, soft):
                return tracer(request.id, request.args, request.kwargs, request.request_dict)
        finally:
            attempt.on_interrupt = self._running = None
            if os.getpid() != self.worker.pid:
                leave(exit_status(sys.exception()))  # a child that the task forked has come back

    def _first_of(self, task: Task) -> Callable[..., Any]:
        """Make a task's tracer. Libraries replace `build_tracer`, so it is looked up only now."""
        app, fetcher = self.node.app, self.fetcher
        type(task).__call__ = self._unable_to_swallow(task, type(task).__call__)
        tracer = trace.build_tracer(task.name, task, app.loader, self.node.hostname, app=app)
        self._tracers[task.name] = task.__trace__ = tracer
        if task.acks_late and len(fetcher.prefetchable) < MOST_PREFETCHABLE:
            fetcher.prefetchable += f"\0{as_sent(task.name)}\0"
        return self._tracers[task.name]

    def _unable_to_swallow(self, task: Task, call: Callable[..., Any]) -> Callable[..., Any]:
        """Celery would have killed the task, so its tracer must not store what it ends with."""

        @functools.wraps(call)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            self._depth += 1
            try:
                return call(*args, **kwargs)
            finally:
                self._depth -= 1
                attempt, request = self._attempt, self._running
                if attempt and request and request.task is task:
                    if not self._depth:
                        attempt.on_interrupt = _throw_unless_stopping
                    if attempt.interrupt:
                        raise attempt.interrupt

        return guarded

    def _raised(
        self, job: Delivery, details: ExceptionInfo, info: Any, *, was_stored: bool = True
    ) -> Result:
        claim, meta, request = job.claim, job.payload.meta, job.request
        with failures.errors_logged(request.humaninfo()):
            request.on_failure(details, return_ok=was_stored)
        if any(job.rejections):  # to the end of its queue, as kombu would put it
            outcome = outcomes.later(redelivered(claim), meta, 0)
            return Ending.INTERRUPTED, outcome._replace(queue=claim.queue)
        if info.state in (states.RETRY, states.IGNORED):  # a retry is a new message
            return Ending.RETRIED if info.state == states.RETRY else Ending.SUCCEEDED, None
        if self._makes_spans:
            opentelemetry.note_failure(info.retval, final=True)
        return Ending.FAILED, outcomes.failed(claim, meta, Failure.of(info.retval))

    def _cut_short(
        self, job: Delivery, attempt: Attempt, error: BaseException, time_limit: float | None
    ) -> Result:
        """By the pool, or by `sys.exit`, which under Celery would have ended the process."""
        interrupt, request = attempt.interrupt, job.request
        if isinstance(interrupt, JobCancelled):
            with failures.errors_logged(request.humaninfo()):
                request._announce_revoked("terminated", True, signal.SIGTERM, False)
            return Ending.INTERRUPTED, None
        how = f"gave up the task, as {interrupt}" if interrupt else f"exited with {error!r}"
        cause = CAUSES.get(type(interrupt), "died")
        loss = Loss(cause, how, job.claim.queue, Failure.of(error).backtrace)
        if self._makes_spans:
            opentelemetry.note_failure(error, final=True)
        outcome = failures.lost(job, loss, time_limit)
        self.worker.stop()
        return Ending.FAILED if outcome and outcome.to == "failed" else Ending.INTERRUPTED, outcome

    def _seconds_to_eta(self, request: Request) -> float:
        """On Redis's clock, by which the delayed set will release it."""
        return float(request.eta.timestamp() - self.fetcher.now / 1e6)

    def _not_run(
        self, claim: Claim, outcome: Outcome, name: str = "", *, is_new: bool = True
    ) -> Outcome:
        if outcome.to == "failed":
            self.worker.jobs.count(Ending.FAILED, name, is_new=is_new)
        elif outcome.to == "later":  # if this worker dies now, the task has not begun
            self.fetcher.in_flight.mark(claim.ticket, WAITING)
        return outcome


def _throw_unless_stopping(interrupt: Interrupt) -> None:
    """For a task that has returned: its chord hangs if the result is stored but not counted."""
    if not isinstance(interrupt, Shutdown):
        throw(interrupt)
