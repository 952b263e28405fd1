"""A task that has lost its worker, and the outcomes that follow. No body is loaded here.

Only a worker may tell Celery of a loss, as that takes the message's callbacks and chord. So the
housekeeper moves the message to a list that Celery's own workers do not serve, for they would
run it again, and the next of ours that is free takes it from there.
"""

import contextlib
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from jobpool.queue import celery, outcomes
from jobpool.queue.celery import FIRST, HOME, LOSS, Envelope
from jobpool.queue.claims import Claim, Outcome
from jobpool.queue.errors import BadPayload
from jobpool.queue.failure import Failure
from jobpool.queue.keys import queue_of
from jobpool.queue.payload import Meta

LONGEST_STORE_DELAY, MOST_STORE_TRIES = 60, 24 * 60  # for a day, as long as results are kept

Cause = Literal["died", "vanished", "stopped", "timeout", "aborted"]


class Loss(msgspec.Struct, omit_defaults=True):
    """How a task was cut short."""

    cause: Cause
    how: str  # completes "the worker ..."
    queue: str  # the list that it was claimed from
    backtrace: list[str] = []
    alone: bool = True  # no other task may be to blame
    in_doubt: bool = False  # other workers died at the same moment
    handovers: int = 0  # workers that were lost while they told Celery of it

    @classmethod
    def of(cls, envelope: Envelope) -> Self | None:
        try:
            return msgspec.convert(envelope[LOSS], cls) if LOSS in envelope else None
        except ValueError as error:
            raise BadPayload(f"the message's field `{LOSS}` is not ours: {error}") from None

    @property
    def is_from_outside(self) -> bool:
        """Whether Celery would have lost its main process too, and with it all say."""
        return self.cause in ("vanished", "stopped")

    def hand_over(self, claim: Claim) -> Outcome:
        """To the list from which a worker will tell Celery."""
        data = celery.write(celery.parse(claim.raw) | {LOSS: msgspec.to_builtins(self)})
        return outcomes.given_back(claim)._replace(data=data, queue=queue_of(self.queue) + FIRST)

    def hand_over_later(self, claim: Claim, meta: Meta) -> Outcome:
        """For when the result store is back."""
        now = self.hand_over(claim)
        return postponed(replace(claim, raw=now.data), meta)._replace(queue=now.queue)

    def rerun(self, claim: Claim, meta: Meta) -> Outcome | None:
        """Back to its queue, unless it has used up its deliveries."""
        claim = redelivered(self._as_claimed(claim))
        if self.cause == "stopped":
            outcome = outcomes.given_back(claim)._replace(data=claim.raw)
        else:
            outcome = outcomes.died(claim, meta, self.how, alone=self.alone, in_doubt=self.in_doubt)
        return outcome._replace(queue=self.queue) if outcome.to == "back" else None

    def failed(self, claim: Claim, meta: Meta, failure: Failure) -> Outcome:
        failure = replace(failure, backtrace=self.backtrace)
        return outcomes.failed(self._as_claimed(claim), meta, failure)

    def _as_claimed(self, claim: Claim) -> Claim:
        envelope = celery.parse(claim.raw)
        envelope.pop(LOSS, None)
        return replace(claim, queue=self.queue, raw=celery.write(envelope))


def postponed(claim: Claim, meta: Meta) -> Outcome:
    """For a task whose end the result store has not taken."""
    delay = min(2 ** min(meta.postponed, 10), LONGEST_STORE_DELAY)
    return outcomes.later(claim, replace(meta, postponed=meta.postponed + 1), delay)


def redelivered(claim: Claim) -> Claim:
    """With the mark by which a task knows that it may have run before."""
    envelope = celery.parse(claim.raw)
    envelope.pop(HOME, None)  # it has had its turn at the front
    with contextlib.suppress(LookupError, TypeError):
        envelope["properties"]["delivery_info"]["redelivered"] = True
    return replace(claim, raw=celery.write(envelope))
