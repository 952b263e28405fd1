"""What becomes of a claimed job. Pure decisions; `settle` in workers.lua carries them out."""

import base64
import random
import sysconfig
import traceback
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from jobpool.queue import payload as payloads
from jobpool.queue.errors import BadPayload
from jobpool.queue.payload import Meta

MAX_DELIVERIES = 3
MAX_DELIVERIES_IN_DOUBT = 6  # while other workers' jobs die at the same moment
PAGE_BYTES = 1024 * 1024  # of outcomes in one script
FIRST_RETRY, LONGEST_RETRY = 1.0, 600.0
UNKNOWN_JOB_DELAYS = (2, 4, 8, 16, 30)
LONGEST_ERROR, LONGEST_BACKTRACE = 10_000, 200
MOST_CAUSES = 10


class Claim(msgspec.Struct, gc=False):
    """A job that Redis holds in a worker's name."""

    worker: str
    ticket: int
    queue: str
    raw: bytes


class Outcome(NamedTuple):
    ticket: int
    to: Literal["done", "back", "later", "failed"]
    tally: Literal["", "processed", "failed"] = ""  # which of Resque's counters go up
    data: bytes = b""  # the job as it goes on, if changed, or its failure record
    delay: int = 0  # microseconds
    id: str = ""
    run: str = ""
    result: bytes = b""
    keep: int = 0  # milliseconds
    held_bytes: int = 0  # the size of the claimed job; the only field that is not sent

    @property
    def size(self) -> int:
        """The bytes that Redis handles to carry it out."""
        return self.held_bytes + len(self.data) + len(self.result)

    @property
    def follows_from_success(self) -> bool:
        """Whether anybody who knows that the job succeeded could write this outcome."""
        return self.to == "done" and not self.result


class Failure(msgspec.Struct):
    exception: str
    error: str
    backtrace: list[str] = []  # innermost first, as in Resque

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """The backtrace goes on with those of the exceptions behind this one."""
        message, lines = _message(error), _places(error)
        for cause in islice(_causes(error), MOST_CAUSES):
            lines += [f"caused by {_headline(cause)}", *_places(cause)]
        if isinstance(error, BaseExceptionGroup):  # whose own message says only how many
            message += f", first {_headline(error.exceptions[0])}"
        return cls(type(error).__name__, message, lines[:LONGEST_BACKTRACE])

    @property
    def place(self) -> str | None:
        """The innermost in the app's own code, if there is one outside the libraries."""
        own = [
            line for line in self.backtrace if not line.startswith((*_libraries(), "caused by "))
        ]
        return next(iter(own or self.backtrace), None)


def retry_delay(tries: int, chance: float) -> float:
    """Doubling up to a cap, and spread over the upper half lest a crowd return as one."""
    return min(FIRST_RETRY * 2.0 ** min(tries, 30), LONGEST_RETRY) * (1 + chance) / 2


def pages(outcomes: list[Outcome]) -> list[list[Outcome]]:
    """Split outcomes into what one script may take: PAGE_BYTES, or a single larger one.

    Jobs go back last first, so that they lie in their old order.
    """
    found: list[list[Outcome]] = []
    room = 0
    for outcome in sorted(outcomes, key=lambda o: -o.ticket if o.to == "back" else o.ticket):
        if outcome.size > room or not found:
            found.append([])
            room = PAGE_BYTES
        found[-1].append(outcome)
        room -= outcome.size
    return found


def flatten(page: list[Outcome]) -> list[Any]:
    """A page as a script's arguments."""
    return [field for outcome in page for field in outcome[:-1]]


def describe(outcome: Outcome) -> str:
    if outcome.to == "later":
        return f"it will be tried again in {outcome.delay / 1e6:.1f} s"
    return "see `jobpool failed list`" if outcome.to == "failed" else "it goes back to its queue"


def given_back(claim: Claim) -> Outcome:
    """To the head of its queue, as if it had never been claimed."""
    return _outcome(claim, "back")


def succeeded(claim: Claim, meta: Meta, value: Any = None) -> Outcome:
    result = b""
    if meta.keep:
        payloads.check(value, "the job's result")
        result = payloads.encode({"value": value}, "the job's result")
    return _ending(_outcome(claim, "done", "processed"), meta, result)


def raised(
    claim: Claim, meta: Meta, failure: Failure, retries: int, delay: float | None
) -> Outcome:
    if meta.tries >= retries:
        return failed(claim, meta, failure)
    if delay is None:
        delay = retry_delay(meta.tries, random.random())
    return _later(claim, replace(meta, tries=meta.tries + 1), delay)._replace(tally="failed")


def unknown(claim: Claim, meta: Meta, name: str) -> Outcome:
    """During a deploy a newer release may enqueue a job that this one does not have yet."""
    if 0 <= meta.put_off < len(UNKNOWN_JOB_DELAYS):
        delay = UNKNOWN_JOB_DELAYS[meta.put_off]
        return _later(claim, replace(meta, put_off=meta.put_off + 1), delay)
    error = f"no job named {name[:200]!r} is registered; the pool's app must import its module"
    return failed(claim, meta, Failure("UnknownJob", error))


def postponed(claim: Claim, meta: Meta, delay: float) -> Outcome:
    """To run after `delay` seconds, with no attempt counted."""
    return _later(claim, meta, delay)


def died(claim: Claim, meta: Meta, how: str, *, alone: bool, in_doubt: bool = False) -> Outcome:
    """Its process ended under it. From now on it is run alone in its worker.

    The death is charged to it only if it was `alone` there. It is `in_doubt` if other workers died
    with it, as when one job has the whole pool killed, and then it gets more deliveries.
    """
    meta = replace(meta, deaths=_charged(meta) + alone, alone=True)
    if not alone or meta.deaths < (MAX_DELIVERIES_IN_DOUBT if in_doubt else MAX_DELIVERIES):
        return _outcome(claim, "back", "", payloads.rewrite(claim.raw, meta))
    error = f"its worker died in each of {meta.deaths} deliveries; the last {how}"
    return failed(claim, meta, Failure("WorkerDied", error))._replace(tally="")


def died_overlapping(claim: Claim, meta: Meta, how: str) -> Outcome:
    """Its process ended under it and other async jobs.

    Most deaths are no job's doing, and running all of them alone takes long. So the first is only
    noted, as `deaths` without `alone`.
    """
    if meta.deaths or meta.alone:
        return died(claim, meta, how, alone=False)
    return _outcome(claim, "back", "", payloads.rewrite(claim.raw, replace(meta, deaths=1)))


def is_prime_suspect(meta: Meta) -> bool:
    """Whether the next death of its worker may fail the job."""
    return _charged(meta) >= MAX_DELIVERIES - 1


def _charged(meta: Meta) -> int:
    return meta.deaths if meta.alone else 0


def failed(claim: Claim, meta: Meta, failure: Failure) -> Outcome:
    record = _record(claim, msgspec.Raw(claim.raw), failure)
    result = msgspec.json.encode({"failure": failure}) if meta.keep else b""
    return _ending(_outcome(claim, "failed", "failed", record), meta, result)


def unreadable(claim: Claim, error: BadPayload) -> Outcome:
    """Dashboards need a job-shaped payload, so the real bytes are kept beside a placeholder."""
    placeholder = {"class": "(unreadable)", "args": []}
    failure = Failure("BadPayload", _text(str(error)))
    record = _record(claim, placeholder, failure, raw_base64=base64.b64encode(claim.raw).decode())
    return _outcome(claim, "failed", "failed", record)


def _outcome(claim: Claim, *fields: Any) -> Outcome:
    return Outcome(claim.ticket, *fields)._replace(held_bytes=len(claim.raw))


def _later(claim: Claim, meta: Meta, delay: float) -> Outcome:
    data = payloads.rewrite_open(claim.raw, meta)
    return _outcome(claim, "later", "", data, round(delay * 1e6), meta.id, meta.run)


def _ending(outcome: Outcome, meta: Meta, result: bytes) -> Outcome:
    keep = max(1, round(meta.keep * 1000))
    return outcome._replace(id=meta.id, run=meta.run, result=result, keep=keep)


def _record(claim: Claim, payload: object, failure: Failure, **more: str) -> bytes:
    """Resque's failure record without its opening, where Redis puts `failed_at`."""
    place = {"worker": claim.worker, "queue": claim.queue}
    record = {"payload": payload, **msgspec.structs.asdict(failure), **place, **more}
    return msgspec.json.encode(record)[1:]


@cache
def _libraries() -> tuple[str, str]:
    return sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")


def _causes(error: BaseException) -> Iterator[BaseException]:
    """Nearest first. There is no end to them if they form a ring."""
    errors = [error]
    for each in errors:
        cause = each.__cause__ if each.__suppress_context__ else each.__context__
        members = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        behind = members or ([] if cause is None else [cause])
        errors += behind
        yield from behind


def _places(error: BaseException) -> list[str]:
    """Our own frames are left out, so that even a timeout's backtrace begins in the job."""
    return [
        _text(f"{frame.f_code.co_filename}:{line}:in {frame.f_code.co_name}")
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__)))
        if not str(frame.f_globals.get("__name__")).startswith("jobpool.")
    ]


def _headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {_message(error):.300}"


def _message(error: BaseException) -> str:
    try:
        return _text(str(error)[:LONGEST_ERROR])
    except Exception:
        return "(the exception could not be printed)"


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
