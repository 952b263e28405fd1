"""Telling Celery of the failures that its tracer does not see, and the outcomes of those."""

import contextlib
import traceback
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import signals
from celery.exceptions import NotRegistered, TimeLimitExceeded, WorkerLostError
from celery.worker.request import Request
from kombu import Message

from jobpool.engines.celery import compat, telemetry
from jobpool.engines.celery.delivery import Delivery
from jobpool.engines.celery.loss import MOST_STORE_TRIES, Loss, postponed
from jobpool.engines.celery.node import Node
from jobpool.integrations.observed_job import ObservedJob
from jobpool.pool.engine import with_backtrace
from jobpool.pool.log import log
from jobpool.queue import celery, outcomes
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.failure import Failure
from jobpool.queue.keys import queue_of
from jobpool.queue.payload import Meta

# Methods of Celery's result backends.
ENDINGS, WRITES = {"mark_as_failure", "mark_as_revoked"}, {"store_result", "on_chord_part_return"}


class NotStored(Exception):
    """The result store has not taken a task's end, of which no errback or hook has heard yet."""


def lost(delivery: Delivery, loss: Loss, time_limit: float | None) -> Outcome | None:
    """None if nothing is left to do: the task had stored its success, or Celery has retried it."""
    try:
        return _lost(delivery, loss, time_limit)
    except NotStored:
        return loss.hand_over_later(delivery.claim, delivery.payload.meta)


def _lost(delivery: Delivery, loss: Loss, time_limit: float | None) -> Outcome | None:
    claim, meta, request = delivery.claim, delivery.payload.meta, delivery.request
    late, rerun = request.task.acks_late, loss.rerun(claim, meta)
    if late and rerun and loss.is_from_outside:
        return rerun
    error = WorkerLostError(f"the worker {loss.how}")
    if loss.cause == "timeout":
        error = TimeLimitExceeded(time_limit)
    events = _events_of(request)
    if not late:
        request.acknowledge()
    with storing(request.humaninfo(), meta), telemetry.reported_by_us():
        if loss.cause == "aborted":
            _fail(request, error)
        elif loss.cause == "timeout":
            request.on_timeout(False, time_limit)
            told, info = compat.timeout_reports_failure(), _raised(error)
            # It is stored by now, and neither errbacks nor a chord must hear of it again.
            request.on_failure(info, send_failed_event=not told, return_ok=True)
            if not told:
                _send_failure_signal(request, error, info)
        elif compat.overlooks_success(request):
            return None
        else:
            request.on_failure(_raised(error))
            if any(delivery.rejections) and not rerun:
                _fail(request, error)
    if events & {"task-succeeded", "task-retried"}:
        return None
    if any(delivery.rejections) and rerun:
        return rerun
    with errors_logged(request.humaninfo()):
        telemetry.report_failure(delivery.observed(), with_backtrace(error, loss.backtrace))
    return loss.failed(claim, meta, Failure(type(error).__name__, str(error)))


def unknown(node: Node, claim: Claim, meta: Meta, message: Message, name: str) -> Outcome:
    """Celery would drop it at once. It hears of it only when we have given up waiting."""
    outcome = outcomes.unknown(claim, meta, name)
    if outcome.to == "failed":
        error = NotRegistered(name)
        try:
            id = _store_failure(node, claim, message, error, meta)
        except NotStored:
            return postponed(claim, meta)
        signals.task_unknown.send(sender=node, message=message, exc=error, name=name, id=id)
    level = log.error if outcome.to == "failed" else log.warning
    level("no task is named %.200s; %s", name, outcome.in_words)
    return outcome


def invalid(node: Node, claim: Claim, message: Message | None, error: Exception) -> Outcome:
    """Of a message whose envelope is in order, but whose task is malformed or not accepted."""
    if message:
        _store_failure(node, claim, message, error)
        signals.task_rejected.send(sender=node, message=message, exc=error)
    failure = Failure.of(error)
    log.error("a message in %r went to the failed list unread: %s", claim.queue, failure.summary)
    return outcomes.failed(claim, Meta(), failure)


@contextlib.contextmanager
def errors_logged(task: str) -> Iterator[None]:
    """For the result store and the app's hooks, whose trouble must not cost a task its outcome."""
    try:
        yield
    except Exception:
        log.exception("Celery could not record how %s has ended", task)


@contextlib.contextmanager
def storing(task: str, meta: Meta | None) -> Iterator[None]:
    """As `errors_logged`, but raises NotStored if a task with this `meta` may be tried again.

    Stores have no error class in common, so it goes by where the error has come from.
    """
    failure = None
    with errors_logged(task):
        try:
            yield
        except Exception as error:
            calls = {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
            is_the_stores = (
                calls & ENDINGS and calls & WRITES and "_call_task_errbacks" not in calls
            )
            if not (is_the_stores and meta and meta.postponed < MOST_STORE_TRIES):
                raise
            failure = Failure.of(error).summary
    if failure:
        log.error("the result store has not taken the end of %s, which waits: %s", task, failure)
        raise NotStored


def _store_failure(
    node: Node, claim: Claim, message: Message, error: Exception, meta: Meta | None = None
) -> str:
    """So that nobody waits for ever for the result. Returns the task's id."""
    task = celery.describe(celery.parse(claim.raw))
    addresses = {name: message.properties.get(name) for name in ("correlation_id", "reply_to")}
    request = SimpleNamespace(name=task.name, chord=None, errbacks=None, root_id=None, **addresses)
    with storing(task.id, meta):
        if task.id:
            node.app.backend.mark_as_failure(task.id, error, request=request)
    with errors_logged(task.id):
        telemetry.report_failure(ObservedJob(task.name, queue_of(claim.queue), task.id), error)
    return task.id


def _fail(request: Request, error: Exception) -> None:
    """As `on_failure` does for a task that it has no thought of running again."""
    task, info = request.task, _raised(error)
    task.backend.mark_as_failure(
        request.id, error, request=request._context, store_result=request.store_errors
    )
    _send_failure_signal(request, error, info)
    request.send_event("task-failed", exception=repr(error), traceback=info.traceback)


def _send_failure_signal(request: Request, error: Exception, info: ExceptionInfo) -> None:
    task = {"task_id": request.id, "args": request.args, "kwargs": request.kwargs}
    details = {"exception": error, "einfo": info, "traceback": info.traceback}
    signals.task_failure.send(request.task, **task, **details)


def _raised(error: Exception) -> ExceptionInfo:
    try:
        raise error
    except Exception:
        return ExceptionInfo()


def _events_of(request: Request) -> set[str]:
    """Filled as the request goes: its events are all that it says of what it has decided."""
    events, send = set[str](), request.send_event

    def note(type: str, **fields: Any) -> None:
        events.add(type)
        send(type, **fields)

    request.send_event = note
    return events
