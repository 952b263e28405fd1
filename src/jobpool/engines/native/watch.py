"""An idle worker's wait for a job.

Each queue has a connection on which a blocking look is followed by a standing claim. Redis runs
the claim the moment the look returns, so a job arrives in one trip, as it would with BLPOP.
All these claims bear one ticket, so at most one strikes, and the next step voids the rest.
"""

import time
from dataclasses import dataclass

from jobpool.engines.native.feed import GLOB_REFRESH, Feed
from jobpool.pool.worker.slots import WATCH
from jobpool.queue import scripts
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.link import Link
from jobpool.queue.outcome import Claim
from jobpool.queue.store import TIMEOUT

MOST_WATCHED = 16
LOOK = 2.0  # each look ends after this, so that a connection that has gone silent shows
POLL, PAUSED_POLL = 0.03, 0.25


@dataclass
class Lookout:
    link: Link
    ticket: int = 0  # of its standing claim, while one is out
    since: float = 0
    refused_at: float = -LOOK


class Watch:
    def __init__(self, feed: Feed) -> None:
        self.feed, self.worker = feed, feed.worker
        self._lookouts: dict[str, Lookout] = {}

    def wait_in_turn(self) -> list[Claim]:
        """One worker of a group watches, and the rest queue behind it, or a job would wake all."""
        if not self.worker.await_lock(WATCH):
            return []
        try:
            return self.wait()
        finally:
            self.worker.slots.locks.release(WATCH)

    def wait(self, *bells: int) -> list[Claim]:
        """If this brings no job, a step must follow at once: standing claims are still out."""
        try:
            return self._watch(bells) or []
        except RedisUnavailable:
            self._watch_only([])
            self.worker.wait(POLL, bells)
            return []

    def _watch(self, bells: tuple[int, ...]) -> list[Claim] | None:
        feed, worker = self.feed, self.worker
        queues = feed.queues()
        self._watch_only(queues if len(queues) <= MOST_WATCHED else self._first(queues))
        while worker.may_take() and feed.queues() is queues:
            posted = self._post_lookouts()
            polling = feed.all_paused or len(posted) < len(queues)
            pause = POLL if polling else GLOB_REFRESH if worker.queue_list.has_globs else 1
            readable = worker.wait(PAUSED_POLL if feed.all_paused else pause, [*posted, *bells])
            for descriptor in readable:
                if descriptor in bells:
                    return None
                if (claims := self._hear(posted.pop(descriptor))) != []:
                    return claims
            if any(time.monotonic() > look.since + LOOK + TIMEOUT for look in posted.values()):
                raise RedisUnavailable("no answer")
            if polling and (claims := feed.try_standing_claim(feed.link)) != []:
                return claims
        return None

    def _first(self, queues: list[str]) -> list[str]:
        """In the order as written, which a fair worker's turns do not disturb."""
        return self.worker.queue_list.expand(queues)[:MOST_WATCHED]

    def _watch_only(self, queues: list[str]) -> None:
        for queue in self._lookouts.keys() - queues:
            self._lookouts.pop(queue).link.close()
        for queue in queues - self._lookouts.keys():
            self._lookouts[queue] = Lookout(self.feed.store.link())

    def _post_lookouts(self) -> dict[int, Lookout]:
        feed, now = self.feed, time.monotonic()
        for queue, lookout in self._lookouts.items():
            if not (lookout.ticket or feed.all_paused or now < lookout.refused_at + LOOK):
                link = lookout.link
                claim = link.invocation(scripts.STEP, *feed.standing_claim())
                link.send(link.watch(f"queue:{queue}", LOOK), claim)
                lookout.ticket, lookout.since = feed.ledger.next_ticket, now
        return {look.link.fileno(): look for look in self._lookouts.values() if look.ticket}

    def _hear(self, lookout: Lookout) -> list[Claim] | None:
        ticket, lookout.ticket = lookout.ticket, 0
        look, reply = lookout.link.read(refusable=True), lookout.link.read(refusable=True)
        if isinstance(look, Exception):  # from a full Redis, or one that is master no more
            lookout.refused_at = time.monotonic()  # poll for a while
            lookout.link.close()
        return self.feed.accept_standing(reply) if ticket == self.feed.ledger.next_ticket else []
