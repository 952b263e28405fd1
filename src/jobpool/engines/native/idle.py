"""An idle worker's wait for a job.

Each queue has a connection on which a blocking look is followed by a standing claim. Redis runs
the claim the moment the look returns, so a job arrives in one trip, as it would with BLPOP.
All these claims bear one ticket, so at most one strikes, and the next step voids the rest.

Past sixteen queues, one more connection waits on a bell that our own enqueues ring, and a poll
finds the jobs of other producers.
"""

import time
from dataclasses import dataclass

from jobpool.engines.native.fetcher import GLOB_REFRESH, Fetcher
from jobpool.pool.worker.slots import IDLE_TURN
from jobpool.queue import scripts
from jobpool.queue.client import TIMEOUT
from jobpool.queue.connection import Connection
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim

MOST_WATCHED = 16
LOOK = 2.0  # each look ends after this, so that a connection that has gone silent shows
POLL, PAUSED_POLL = 0.03, 0.25
BELL = "jobpool:bell"


@dataclass
class Lookout:
    connection: Connection
    ticket: int = 0  # of its standing claim, while one is out
    since: float = 0
    rests_until: float = 0


class Watch:
    def __init__(self, fetcher: Fetcher) -> None:
        self.fetcher, self.worker = fetcher, fetcher.worker
        self._lookouts: dict[str, Lookout] = {}

    def wait_in_turn(self) -> list[Claim]:
        """One worker of a group watches, and the rest queue behind it, or a job would wake all."""
        if not self.worker.await_lock(IDLE_TURN):
            return []
        try:
            return self._wait(1)
        finally:
            self.worker.slots.locks.release(IDLE_TURN)

    def wait_without_claiming(self, bell: int) -> None:
        """Wait until a claim is worth trying, or `bell` is readable.

        This is for a worker with async jobs, any of which may block it by the time a job comes.
        """
        self._wait(0, bell)

    def _wait(self, want: int, *bells: int) -> list[Claim]:
        """If a job is wanted and none comes, a step must follow: standing claims are still out."""
        try:
            return self._watch(want, bells) or []
        except RedisUnavailable:
            self._watch_only([])
            self.worker.wait(POLL, bells)
            return []

    def _watch(self, want: int, bells: tuple[int, ...]) -> list[Claim] | None:
        fetcher, worker = self.fetcher, self.worker
        queues = fetcher.queues()
        self._watch_only(self._keys_to_watch(queues))
        while worker.may_take() and fetcher.queues() is queues:
            posted = self._post_lookouts(want)
            polling = BELL in self._lookouts or len(posted) < len(queues) or fetcher.all_paused
            pause = POLL if polling else GLOB_REFRESH if worker.queue_list.has_globs else 1
            readable = worker.wait(PAUSED_POLL if fetcher.all_paused else pause, [*posted, *bells])
            for descriptor in readable:
                if descriptor in bells:
                    return None
                if (claims := self._hear(posted.pop(descriptor), want)) != []:
                    return claims
            if any(time.monotonic() > look.since + LOOK + TIMEOUT for look in posted.values()):
                raise RedisUnavailable("no answer")
            if polling and (fetcher.all_paused or fetcher.any_job()):
                claims = fetcher.try_standing_claim() if want else None
                if claims != []:
                    return claims
        return None

    def _keys_to_watch(self, queues: list[str]) -> list[str]:
        """The first as written, which a fair worker's turns do not disturb."""
        keys = [f"queue:{queue}" for queue in self.fetcher.queues_as_written[:MOST_WATCHED]]
        return keys if len(queues) <= MOST_WATCHED else [*keys, BELL]

    def _watch_only(self, keys: list[str]) -> None:
        for key in self._lookouts.keys() - keys:
            self._lookouts.pop(key).connection.close()
        for key in keys - self._lookouts.keys():
            self._lookouts[key] = Lookout(self.fetcher.client.connection())

    def _post_lookouts(self, want: int) -> dict[int, Lookout]:
        fetcher, now = self.fetcher, time.monotonic()
        for key, lookout in self._lookouts.items():
            if not (lookout.ticket or fetcher.all_paused or now < lookout.rests_until):
                connection = lookout.connection
                claim = connection.invocation(scripts.ACK_AND_CLAIM, *fetcher.standing_claim(want))
                connection.send(connection.watch(key, LOOK), claim)
                lookout.ticket, lookout.since = fetcher.in_flight.next_ticket, now
        return {look.connection.fileno(): look for look in self._lookouts.values() if look.ticket}

    def _hear(self, lookout: Lookout, want: int) -> list[Claim] | None:
        ticket, lookout.ticket = lookout.ticket, 0
        look, reply = (
            lookout.connection.read(refusable=True),
            lookout.connection.read(refusable=True),
        )
        if isinstance(look, Exception):  # from a full Redis, or one that is master no more
            lookout.rests_until = time.monotonic() + LOOK  # poll for a while
            lookout.connection.close()
        claims: list[Claim] | None
        if not want:  # and any claim behind this look was voided by the step before the wait
            claims = None if isinstance(look, bytes) else []
        elif ticket != self.fetcher.in_flight.next_ticket:
            return []
        else:
            claims = self.fetcher.accept_standing(reply)
        if look == b"1" and not claims:  # the bell, for others' queues, which may be very busy
            lookout.rests_until = time.monotonic() + POLL
        return claims
