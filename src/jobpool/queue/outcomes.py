"""What becomes of a claimed job: done, retried, postponed, given back or failed. Pure decisions."""

from typing import Any

import msgspec
from msgspec.structs import replace

from jobpool.queue import payload as payloads
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure import Failure, encodable
from jobpool.queue.keys import SUFFIX
from jobpool.queue.payload import Meta

NO_ERROR = b"null"
MAX_DELIVERIES = 3
UNKNOWN_JOB_DELAYS = (2, 4, 8, 16, 30)


def max_deliveries(in_doubt: bool) -> int:
    """How many workers may die under a job; more while other jobs die at the same moment."""
    return MAX_DELIVERIES * (2 if in_doubt else 1)


def given_back(claim: Claim) -> Outcome:
    """To the head of its queue, as if it had never been claimed."""
    return _outcome(claim, "back", "", claim.raw if claim.is_changed else b"")


def interrupted(claim: Claim, why: Failure) -> Outcome:
    """To the head of its queue, after an attempt that costs it nothing."""
    return given_back(claim)._replace(error=msgspec.json.encode(why))


def stopped_at_checkpoint(claim: Claim) -> Outcome:
    return given_back(claim)._replace(error=NO_ERROR)


def snoozed(claim: Claim, meta: Meta, delay: float, hold_limit: bool = False) -> Outcome:
    outcome = later(claim, meta, delay)
    return outcome._replace(error=NO_ERROR, rest=outcome.delay if hold_limit else 0)


def succeeded(claim: Claim, meta: Meta, value: Any = None) -> Outcome:
    result, keep = b"", 0
    if meta.keep:
        payloads.check(value, "the job's result")
        typed = {"typed": True} if isinstance(value, payloads.Encoded) else {}
        result = payloads.encode({"value": value, **typed}, "the job's result")
        keep = payloads.milliseconds(meta.keep)
    return Outcome(
        claim.ticket,
        "done",
        "processed",
        id=meta.id,
        run=meta.run,
        result=result,
        keep=keep,
        error=NO_ERROR,
        batch=meta.batch,
        held_bytes=len(claim.raw),
    )


def raised(claim: Claim, meta: Meta, failure: Failure, delay: float | None) -> Outcome:
    """To be retried after `delay`, which the job's `RetryPolicy` gives, or else failed."""
    if delay is None:
        return failed(claim, meta, failure)
    outcome = later(claim, replace(meta, tries=meta.tries + 1), delay)
    return outcome._replace(counter="failed", error=msgspec.json.encode(failure))


def unknown(claim: Claim, meta: Meta, name: str) -> Outcome:
    """During a deploy a newer release may enqueue a job that this one does not have yet."""
    if 0 <= meta.postponed < len(UNKNOWN_JOB_DELAYS):
        delay = UNKNOWN_JOB_DELAYS[meta.postponed]
        return later(claim, replace(meta, postponed=meta.postponed + 1), delay)
    error = f"no job named {name[:200]!r} is registered; the pool's app must import its module"
    return failed(claim, meta, Failure("UnknownJob", error))


def died(claim: Claim, meta: Meta, how: str, *, alone: bool, in_doubt: bool = False) -> Outcome:
    """Its process ended under it. From now on it is run alone in its worker.

    The death is charged to it only if it was `alone` there. It is `in_doubt` if other workers died
    with it, as when one job has the whole pool killed, and then it gets more deliveries.
    """
    meta = replace(meta, deaths=_charged(meta) + alone, alone=True)
    if not alone or meta.deaths < max_deliveries(in_doubt):
        return _back_after_death(claim, meta, how)
    error = f"its worker died in each of {meta.deaths} deliveries; the last {how}"
    return failed(claim, meta, Failure("WorkerDied", error))._replace(counter="")


def died_overlapping(claim: Claim, meta: Meta, how: str) -> Outcome:
    """Its process ended under it and other async jobs.

    Most deaths are no job's doing, and running all of them alone takes long. So the first is only
    noted, as `deaths` without `alone`.
    """
    if meta.deaths or meta.alone:
        return died(claim, meta, how, alone=False)
    return _back_after_death(claim, replace(meta, deaths=1), how)


def _back_after_death(claim: Claim, meta: Meta, how: str) -> Outcome:
    outcome = interrupted(claim, Failure("WorkerDied", f"its worker {how}"))
    return outcome._replace(data=claim.format.rewrite(claim.raw, meta))


def is_prime_suspect(deaths: int) -> bool:
    """Whether the next death of its worker may fail a job that is charged with so many."""
    return deaths >= MAX_DELIVERIES - 1


def _charged(meta: Meta) -> int:
    return meta.deaths if meta.alone else 0


def failed(claim: Claim, meta: Meta, failure: Failure) -> Outcome:
    record = _record(claim, claim.format.recorded(claim.raw), failure)
    result = msgspec.json.encode({"failure": failure.in_short()}) if meta.keep else b""
    outcome = _outcome(claim, "failed", "failed", record, 0, meta.id, meta.run, result)
    keep, error = payloads.milliseconds(meta.keep), msgspec.json.encode(failure)
    return outcome._replace(keep=keep, error=error, batch=meta.batch)


def unreadable(claim: Claim, error: BadPayload) -> Outcome:
    job = payloads.recorded_beside({"class": "(unreadable)", "args": []}, claim.raw)
    failure = Failure("BadPayload", encodable(str(error)))
    record = _record(claim, job, failure)
    return _outcome(claim, "failed", "failed", record)._replace(error=msgspec.json.encode(failure))


def _outcome(claim: Claim, *fields: Any) -> Outcome:
    return Outcome(claim.ticket, *fields, held_bytes=len(claim.raw))  # type: ignore[misc]


def later(claim: Claim, meta: Meta, delay: float) -> Outcome:
    """To run after `delay` seconds."""
    data = claim.format.rewrite_open(claim.raw, meta)
    outcome = _outcome(claim, "later", "", data, round(delay * 1e6), meta.id, meta.run)
    return outcome._replace(keep=payloads.milliseconds(meta.keep), batch=meta.batch)


def _record(claim: Claim, job: dict[str, object], failure: Failure) -> bytes:
    """Resque's failure record without its opening, where Redis puts `failed_at`."""
    queue, _, suffix = claim.queue.partition(SUFFIX)
    place = {"worker": claim.worker, "queue": queue} | ({"list": suffix} if suffix else {})
    record = {**job, **failure.in_short(), **place}
    return msgspec.json.encode(record)[1:]
