"""Celery's tasks: plain ones with and without acks_late, delayed, retried, and in chords."""

import contextlib
import os
import time
from datetime import datetime
from typing import ClassVar

import celery
from celery import states

from chaos import recorder
from chaos.engines import CELERY, WORKER_LOST
from chaos.journal import Sign
from chaos.kinds.base import MIXED_LENGTHS, JobKind
from chaos.kinds.retries import RETRIES, PlannedError, Retried, RqRetried


def celery_app(sentinel_port, results_url):
    """Its results have a Redis that no fault strikes, since it is Celery that writes them."""
    broker = f"sentinel://127.0.0.1:{sentinel_port}/0"
    app = celery.Celery("chaos", broker=broker, backend=results_url, set_as_current=False)
    app.conf.broker_transport_options = {"master_name": "main"}
    app.conf.task_publish_retry_policy = {"max_retries": None, "interval_max": 0.2}
    return app


class CeleryPlain(JobKind):
    """With Celery's default of at most once."""

    engine = CELERY
    shares: ClassVar = {"celery": 60}
    lengths = MIXED_LENGTHS
    acks_late = False

    def register(self, app):
        """Its task belongs to another app; see `join`."""

    def join(self, app, sent=None):
        """Become a task of this Celery app. Workers note each message in the folder `sent`."""

        def run(task, *arguments):
            number, seconds = arguments[-2:]  # a chord's body gets the header's results first
            if _is_sent_twice(task.request, sent):
                raise celery.exceptions.Ignore
            with recorder.recording(number, attempt=task.request.retries + 1):
                self.perform(number, seconds)

        options = {"acks_late": self.acks_late, "reject_on_worker_lost": True}
        options |= {"ignore_result": not self.has_result, "throws": (PlannedError,)}
        self.task = app.task(
            run, name=self.name, bind=True, shared=False, lazy=False, **options | self.options
        )

    @property
    def at_most_once(self):
        return not self.acks_late

    def enqueue(self, redis, queue, jobs):
        for job in jobs:
            self.signature(job).apply_async()
        return jobs

    def signature(self, job):
        return self.task.s(job.number, job.seconds).set(task_id=CELERY.task_id(job.number))


class CeleryLate(CeleryPlain):
    shares: ClassVar = {"celery": 120}
    lengths = JobKind.lengths
    acks_late = True


class CeleryDelayed(CeleryPlain):
    shares: ClassVar = {"celery": 20}

    def signature(self, job):
        return super().signature(job).set(countdown=job.number % 10 / 10 + 0.05)

    @staticmethod
    def perform(number, seconds):
        eta = datetime.fromisoformat(celery.current_task.request.eta)
        assert time.time() >= eta.timestamp(), "it has begun too early"
        recorder.work(seconds)


class CeleryRetried(CeleryPlain, Retried):
    shares: ClassVar = {"celery": 15}
    options: ClassVar = {
        "autoretry_for": (PlannedError,),
        "max_retries": RETRIES,
        "default_retry_delay": 0.05,
    }
    perform = staticmethod(RqRetried.perform)


class CeleryChord(CeleryLate):
    """Of the jobs that are enqueued together, the first is the body and the rest the header."""

    shares: ClassVar = {"celery": 120}
    has_result = True

    def __init__(self, app):
        super().__init__(app)
        self.headers, self.states = {}, {}  # by the number of the body, and of any task

    def enqueue(self, redis, queue, jobs):
        body, *header = map(self.signature, jobs)
        celery.chord(header, body, app=self.task.app).apply_async()
        self.headers[jobs[0].number] = [job.number for job in jobs[1:]]
        return jobs

    def never_due(self, audit):
        """Celery stores a result, counts it, and sends the body in steps that a death can part."""
        excused = audit.killed_for_good | audit.struck_after_their_end()
        runs = (run for run in audit.evidence.runs if run.number in self.states)
        unable_to_send = {run.number for run in runs if audit.ended_in_an_outage(run)}
        return {
            body
            for body, header in self.headers.items()
            if excused.intersection(header)
            or (unable_to_send.intersection(header) and self.states[body] == states.FAILURE)
        }

    def collect(self, redis):
        numbers = [number for body, header in self.headers.items() for number in (body, *header)]
        self.states = {n: self.task.backend.get_state(CELERY.task_id(n)) for n in numbers}
        return ()

    def problems(self, runs, audit):
        began = {run.number: run.started for run in reversed(runs)}
        ended = {run.number: run.last_seen for run in reversed(runs) if run.sign is Sign.FINISHED}
        lost = {each.number for each in audit.evidence.failures if each.exception == WORKER_LOST}
        due = dict.fromkeys(ended, states.SUCCESS) | dict.fromkeys(lost, states.FAILURE)
        for body in self.headers.keys() & ended.keys() & self.never_due(audit):
            del due[body]  # Celery may have failed one that it had sent after all
        early = []
        for body, header in self.headers.items():
            if lost.intersection(header) and body not in began:
                due[body] = states.FAILURE
            if body in began and not all(n in ended and ended[n] <= began[body] for n in header):
                early.append(f"job {body}, of {header}")
        wrong = [
            f"job {n} is {state}" for n, state in self.states.items() if due.get(n, state) != state
        ]
        return {"chord's body too early": early, "wrong result": wrong}


def _is_sent_twice(request, folder):
    """kombu repeats a push whose reply is lost, and a task that runs again sends its body again.

    Those are new messages, with new tags, whereas a pool that delivers one twice keeps its tag.
    """
    first, tag = folder / f"{request.id}-{request.retries}", request.properties["delivery_tag"]
    with contextlib.suppress(FileExistsError):
        os.symlink(tag, first)
    return os.readlink(first) != tag
