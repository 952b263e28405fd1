"""`on_failure` hooks. A job of ours calls them, enqueued by the script that stores the failure.

So they are as safe from a crash as any job, and run in a worker whoever saw the failure.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import msgspec

from jobpool.queue import payload
from jobpool.queue.batches import Batch
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure import Failure
from jobpool.queue.job import AnyJob
from jobpool.queue.logger import app_logger
from jobpool.queue.payload import Meta, Payload
from jobpool.queue.running_job import RunningJob

JOB_NAME = "jobpool.on_failure"


def with_notice(claim: Claim, outcome: Outcome, jobs: Container[str]) -> Outcome:
    """The outcome, which also enqueues that job if it is a final failure and `jobs` has it."""
    if outcome.to != "failed" or JOB_NAME not in jobs:
        return outcome
    try:
        job = payload.read(claim.raw)
    except BadPayload:
        job = Payload("(unreadable)")
    if job.name == JOB_NAME:
        return outcome
    try:
        notice = _notice(job, claim.queue, outcome.error)
    except BadPayload:  # it was at the limit of size or depth
        bare = Payload(job.name[:1000], meta=Meta(job.meta.run[:1000], job.meta.id[:1000]))
        notice = _notice(bare, claim.queue, outcome.error)
    return outcome._replace(notice=notice)


def _notice(job: Payload, queue: str, failure: bytes) -> bytes:
    args = [msgspec.to_builtins(job), queue, msgspec.json.decode(failure)]
    return payload.write(JOB_NAME, args, {}, Meta(payload.new_run(), at=0))


def caller(
    hooks: Sequence[Callable[..., object]],
    jobs: Mapping[str, AnyJob],
    batch: Callable[[str], Batch],
) -> Callable[..., None]:
    """The function of the job that calls these hooks."""

    def call_hooks(stored: Any, queue: str, why: Any) -> None:
        failed, failure = msgspec.convert(stored, Payload), msgspec.convert(why, Failure)
        meta, (args, kwargs) = failed.meta, failed.arguments()
        if failed.name in jobs:
            args, kwargs, _ = jobs[failed.name].signature.decode(args, kwargs)
        id, attempt, headers = meta.id or meta.run, meta.tries + 1, meta.headers or {}
        member_of = batch(meta.batch) if meta.batch else None
        job = RunningJob(
            failed.name, queue, id, args, kwargs, attempt, True, headers, meta.run, member_of
        )
        for hook in hooks:
            try:
                hook(job, failure)
            except Exception:
                problem = "an on_failure hook raised for %.200s %.200s"
                app_logger().exception(problem, job.name, job.id)

    return call_hooks
