"""A worker's dealings with Redis: reporting the jobs it is through with, and claiming more."""

import math
import time
from typing import Any

from jobpool.engines.native.in_flight import DONE, WAITING, OwnInFlight, worker_name
from jobpool.engines.native.search import Search, enlist
from jobpool.pool.log import Outage
from jobpool.pool.worker.worker import Dismissed, Worker
from jobpool.queue import outcome as outcomes
from jobpool.queue import scripts
from jobpool.queue.client import Client, known_queues
from jobpool.queue.connection import Argument
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.outcome import Claim, Outcome
from jobpool.queue.payload import Meta

GLOB_REFRESH, GLOB_REREAD = 0.1, 2.0
RETRY, PROBE_EVERY = 0.1, 10
RING_EVERY = 0.5  # the housekeeper watches closely for a second after each batch
LARGE = 16 * 1024  # even dropping jobs takes Redis time, so larger ones count towards a page


class Fetcher:
    def __init__(self, worker: Worker, client: Client) -> None:
        self.worker, self.client = worker, client
        self.name = worker_name(worker.row)
        self.connection = client.connection()
        self.in_flight = OwnInFlight(worker.row)
        self.all_paused = False  # by Resque's `pause-all-workers`
        self.now = 0  # on Redis's clock at the last reply, in microseconds
        self._patience = round(worker.recover_after * 1e6)
        self._known: set[str] = set()
        self._take_queues(worker.queue_list.expand(()))
        self._expanded_at = self._read_at = self._rang_at = 0.0
        self._done: list[int] = []
        self._outcomes: list[Outcome] = []

    def register(self) -> None:
        self.client.check(self.connection)
        self._step(0)
        queue_list = self.worker.queue_list
        if self.worker.burst and queue_list.has_globs:  # it may end before the housekeeper looks
            found = Search().go_on(self.connection, math.inf)
            enlist(
                self.connection, [q for q in found if queue_list.serves(q.decode(errors="replace"))]
            )

    def note(self, claim: Claim, outcome: Outcome | None) -> bool:
        """Keep an outcome for the next step; None is a success with nothing to store.

        Returns whether it can wait, which it can if the ledger alone tells all of it.
        """
        if outcome is None and len(claim.raw) <= LARGE:
            self._done.append(claim.ticket)
        else:
            outcome = outcome or outcomes.succeeded(claim, Meta())
            self._outcomes.append(outcome)
            if not outcome.follows_from_success:
                return False
        self.in_flight.mark(claim.ticket, DONE)
        return True

    @property
    def has_news(self) -> bool:
        """Whether the next step has anything to report."""
        return bool(self._done or self._outcomes)

    def open_prefetch(self, to_come: int = 0, grace: float = 0) -> None:
        """Have the housekeeper take back the jobs that do not start soon, and so many to come."""
        self.in_flight.open_prefetch(to_come, grace)
        if (now := time.monotonic()) > self._rang_at + RING_EVERY:
            self._rang_at = now
            self.worker.generation.to_housekeeper.post()

    def give_back(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.in_flight.mark(claim.ticket, WAITING)
            self._outcomes.append(outcomes.given_back(claim))
        if claims:
            self._take_turn(claims[0].queue, 0)  # a job that did not run has not had its turn

    def claim(self, want: int) -> list[Claim]:
        """One step, repeated through an outage."""
        try:
            return self._step(want)
        except RedisUnavailable:
            return self._keep_trying(want)

    def flush(self) -> None:
        """Report all, and hold nothing new: a standing claim may have struck meanwhile."""
        while claims := self.claim(0):
            self.give_back(claims)

    def queues(self) -> list[str]:
        if self.worker.queue_list.has_globs and time.monotonic() > self._expanded_at + GLOB_REFRESH:
            self._expand_globs()
        return self._queues

    def any_job(self) -> bool:
        """Far cheaper than a claim that finds nothing."""
        return bool(self._keys and self.connection.call("EXISTS", *self._keys))

    def standing_claim(self, want: int = 1) -> tuple[Argument, ...]:
        """The arguments of a step that takes one job if there is one, and else changes nothing."""
        return self._arguments(want, 1, self.queues(), 0)

    def try_standing_claim(self) -> list[Claim] | None:
        return self.accept_standing(
            self.connection.run(scripts.ACK_AND_CLAIM, *self.standing_claim())
        )

    def accept_standing(self, reply: Any) -> list[Claim] | None:
        """None if it was refused, which a whole step will mend."""
        if not isinstance(reply, list) or reply[0] == b"unknown":
            return None
        self.all_paused = reply[0] == b"paused"
        return self._accept(reply) if len(reply) > 2 else []

    def _take_queues(self, queues: list[str]) -> None:
        self.queues_as_written = self._queues = queues
        self._keys = [f"{self.connection.prefix}queue:{queue}".encode() for queue in queues]

    def _expand_globs(self) -> None:
        """Counting the names is cheap. Reading them also shows that one has replaced another."""
        now, count = (
            time.monotonic(),
            self.connection.call("SCARD", f"{self.connection.prefix}queues"),
        )
        if count != len(self._known) or now > self._read_at + GLOB_REREAD:
            known, self._read_at = known_queues(self.connection), now
            if known != self._known:
                # A zero byte parts the fields of a held job.
                usable = (name for name in known if "\0" not in name)
                self._known = known
                self._take_queues(self.worker.queue_list.expand(usable))
        self._expanded_at = now

    def _step(self, want: int) -> list[Claim]:
        done, settled = self._done, self._settle_all_but_a_page() if self._outcomes else []
        if self.in_flight.is_recalled(
            self.in_flight.next_ticket
        ):  # what it brought could not start
            want = 0
        head = self._arguments(want, 0, self.queues() if want else [], len(done))
        reply = self.connection.run(scripts.ACK_AND_CLAIM, *head, *done, *outcomes.flatten(settled))
        self.in_flight.strike(done + [outcome.ticket for outcome in settled])
        self._done, self._outcomes = [], []
        self.all_paused = reply[0] == b"paused"
        return self._accept(reply)

    def _settle_all_but_a_page(self) -> list[Outcome]:
        """Send ahead the outcomes that are too large for a step. Returns those left for it."""
        pages = outcomes.pages(self._outcomes)
        while pages and (pages[1:] or pages[0][0].size > outcomes.PAGE_BYTES):
            self.connection.run(scripts.SETTLE, self.name, "alive", *outcomes.flatten(pages[0]))
            self.in_flight.strike([outcome.ticket for outcome in pages.pop(0)])
            self._outcomes = [outcome for page in pages for outcome in page]
        return pages[0] if pages else []

    def _arguments(self, want: int, standing: int, queues: list[str], done: int) -> tuple[Any, ...]:
        ticket = self.in_flight.next_ticket
        return (self.name, ticket, want, standing, self._patience, len(queues), done, *queues)

    def _accept(self, reply: list[Any]) -> list[Claim]:
        first, payloads = self.in_flight.next_ticket, reply[3:]
        self.in_flight.receive(len(payloads))
        if not payloads:
            return []
        self.now, name, queue = reply[1], self.name, reply[2].decode()
        self._take_turn(queue, 1)
        return [Claim(name, ticket, queue, raw) for ticket, raw in enumerate(payloads, first)]

    def _take_turn(self, queue: str, after: int) -> None:
        """In fair order, begin the next look at this queue, or so many places after it."""
        if self.worker.settings.order == "fair" and queue in self._queues:
            turn = self._queues.index(queue) + after
            self._queues = self._queues[turn:] + self._queues[:turn]

    def _keep_trying(self, want: int) -> list[Claim]:
        """The first try comes at once, since the connection may only have been closed as idle.

        The housekeeper logs an outage. The worker logs only what Redis refuses to it alone.
        """
        worker, refusal = self.worker, Outage("reporting and claiming jobs")
        stopping_since, tries = 0.0, 0
        while True:
            if worker.stopping:
                stopping_since = stopping_since or time.monotonic()
                if not self._worth_staying(stopping_since):
                    raise Dismissed
            tries += 1
            serves_others = tries % PROBE_EVERY == 0 and self._takes_a_beat()
            try:
                claims = self._step(want if worker.may_take() else 0)
            except RedisUnavailable as error:
                if serves_others:
                    refusal.began(error)
                worker.held_up(error)
                worker.wait(RETRY)
            else:
                refusal.ended()
                worker.held_up(None)
                return claims

    def _takes_a_beat(self) -> bool:
        try:
            return bool(self.connection.run(scripts.HEARTBEAT, self._patience))
        except RedisUnavailable:
            return False

    def _worth_staying(self, since: float) -> bool:
        """The housekeeper can settle from the ledger all but results and failures."""
        row, now = self.worker.row, time.monotonic()
        only_here = any(outcome.data or outcome.result for outcome in self._outcomes)
        return only_here and now < (row.stop_by or since + row.shutdown_timeout)
