"""An idle worker's claims, which stand behind its peeks so that a job arrives in one trip.

Redis runs the claim the moment that its peek ends, which is as quick as BLPOP. All these claims
bear one ticket, so at most one takes a job, and the next plain claim voids the rest.

A worker whose app has limits also peeks at each queue's turns, which are empty while the limits
hold all its parked jobs back.

Past sixteen queues, one more peek is at a list that our own enqueues push to, and a poll finds
the jobs of other producers. With a shortlist, that poll is the housekeeper's.
"""

import math
import time
from functools import partial

from jobpool.engines.claiming.fetcher import GLOB_REFRESH, PAUSED_POLL, Fetcher
from jobpool.engines.idle import LONG_PEEK, MOST_PEEKS, POLL, Peek, Peeks
from jobpool.queue.claims import Claim
from jobpool.queue.errors import RedisUnavailable

REST = 2.0  # seconds without a job for the group, after which only one worker keeps its peeks
LONGEST_IN_LINE = 60.0


class StandingClaims:
    """The waits of one worker."""

    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher, self.worker = fetcher, fetcher.worker
        self._peeks = Peeks(fetcher.client.connection, LONG_PEEK)

    def wait_in_turn(self, longest: float = math.inf) -> list[Claim]:
        """One worker of a group waits, and the rest queue behind it, or a job would wake all."""
        worker, began = self.worker, time.monotonic()
        holder = worker.idle_turn_holder()
        with worker.idle_turn(min(REST if self._peeks else LONGEST_IN_LINE, longest)) as has_turn:
            if has_turn:
                return self._wait(1, until=began + longest)
        if time.monotonic() >= began + REST and worker.idle_turn_holder() == holder:
            self._peeks.watch([])
        return []

    def wait_without_claiming(self, wakeup: int) -> None:
        """Wait until a claim is worth trying, or `wakeup` is readable.

        This is for a worker with async jobs, any of which may block it by the time a job comes.
        """
        self._wait(0, wakeup)

    def _wait(self, want: int, *wakeups: int, until: float = math.inf) -> list[Claim]:
        """If a job is wanted and none comes, a plain claim must follow to void those that stand."""
        try:
            return self._wait_for_job(want, wakeups, until) or []
        except RedisUnavailable:
            self._peeks.watch([])
            self.worker.wait(POLL, wakeups)
            return []

    def _wait_for_job(
        self, want: int, wakeups: tuple[int, ...], until: float
    ) -> list[Claim] | None:
        fetcher, worker, peeks = self.fetcher, self.worker, self._peeks
        if want and not peeks and (claims := fetcher.try_standing_claim()) != []:
            return claims  # a job that is there already need not wait for the peeks to connect
        queues = fetcher.queues()
        many = [fetcher.client.keys.worker_wakeup] if len(queues) > MOST_PEEKS else []
        turns = fetcher.turn_keys[:MOST_PEEKS] if fetcher.rules.text else []
        peeks.watch(fetcher.queue_keys[:MOST_PEEKS] + turns + many)
        has_globs = worker.queue_list.has_globs
        while worker.may_take() and fetcher.queues() is queues and time.monotonic() < until:
            if not fetcher.all_paused:
                peeks.start(fetcher.in_flight.next_ticket, partial(fetcher.standing_claim, want))
            under_way = peeks.under_way()
            polling = self._must_poll(under_way) or fetcher.all_paused
            pause = POLL if polling else GLOB_REFRESH if has_globs else peeks.until_overdue()
            if fetcher.all_paused or (fetcher.paused and pause > PAUSED_POLL):
                pause = PAUSED_POLL
            pause = max(min(pause, until - time.monotonic()), 0)
            for descriptor in worker.wait(pause, [*under_way, *wakeups]):
                if descriptor in wakeups:
                    return None
                if (claims := self._claims_of(peeks.finish(under_way[descriptor]), want)) != []:
                    return claims
            if polling and (fetcher.all_paused or fetcher.any_job()):
                claims = fetcher.try_standing_claim() if want else None
                if claims != []:
                    return claims
        return None

    def _must_poll(self, under_way: dict[int, Peek]) -> bool:
        """Whether a job could come that ends no peek."""
        fetcher = self.fetcher
        if len(under_way) < len(self._peeks):
            return True
        if fetcher.shortlist and not fetcher.rules.text:  # a job may have come between two peeks
            return any(peek.since > time.monotonic() - POLL for peek in under_way.values())
        return len(fetcher.queue_keys) > MOST_PEEKS

    def _claims_of(self, peek: Peek, want: int) -> list[Claim] | None:
        """None ends the wait without a job."""
        claims: list[Claim] | None
        if not want:  # and any claim behind this peek was voided before the wait
            claims = [] if peek.item is None else None
        elif peek.tag != self.fetcher.in_flight.next_ticket:
            return []
        else:
            claims = self.fetcher.accept_standing(peek.follow_up)
        if peek.item == b"1" and not claims:  # woken for others' queues, which may be very busy
            peek.rests_until = time.monotonic() + POLL
        return claims
