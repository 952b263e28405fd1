"""A worker's dealings with Redis: reporting the jobs it is through with, and claiming more."""

import math
import time
from collections.abc import Sequence
from typing import Any

from jobpool.engines.claiming.in_flight import DONE, WAITING, InFlight, worker_name
from jobpool.engines.claiming.outcome_buffer import OutcomeBuffer
from jobpool.engines.claiming.shortlist import Shortlist
from jobpool.engines.idle import MOST_PEEKS
from jobpool.pool.engine import Dismissed, Worker
from jobpool.pool.log import Outage
from jobpool.queue import outcomes
from jobpool.queue.claims import LARGE, PAGE_BYTES, Claim, Outcome, flatten, pages
from jobpool.queue.client import Client
from jobpool.queue.compat import check_server
from jobpool.queue.connection import Argument, Command
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.format import Format
from jobpool.queue.keys import SUFFIX, queue_of
from jobpool.queue.limit import Rules
from jobpool.queue.limits import Limits
from jobpool.queue.listed import MANY, ListedQueues
from jobpool.queue.pauses import read_pauses
from jobpool.queue.payload import Meta
from jobpool.queue.scripts import Script, with_rules

GLOB_REFRESH = 0.1
PAUSED_POLL = 0.25
RETRY, PROBE_EVERY = 0.1, 10
WAKE_EVERY = 0.5  # the housekeeper watches closely for a second after each prefetch


class Fetcher:
    """Keeps outcomes until the next claim, which reports them in the same round trip."""

    def __init__(
        self, worker: Worker, client: Client, format: Format, suffixes: Sequence[str] = ("",)
    ) -> None:
        """A queue has a list for each suffix. All queues' first lists come before any second."""
        self.worker, self.client, self.format, self._suffixes = worker, client, format, suffixes
        self.prefetchable = ""  # for the format's `may_prefetch`
        self.rules = Rules()  # by which its claims apply limits
        self.name, self.in_flight = worker_name(worker.record), InFlight(worker.record)
        self.connection = client.connection()
        self.all_paused = False  # by `pause --everywhere`, or Resque's `pause-all-workers`
        self.paused: set[str] = set()  # its own queues that are, which it leaves out meanwhile
        self._pauses_due = math.inf  # when to read the pauses
        self.now = 0  # on Redis's clock at the last reply, in microseconds
        self._lease = round(worker.recover_after * 1e6)
        self._listed = ListedQueues(self.connection.call, client.keys)
        self.shortlist: Shortlist | None = None  # if a glob matches very many queues
        self._state = b"ok"  # of the last plain claim; see ack_and_claim.lua
        self._take_queues(worker.queue_list.expand(()))
        self._expanded_at = self._woke_at = 0.0
        self._done: list[int] = []
        self._outcomes: list[Outcome] = []
        self._buffer = OutcomeBuffer(worker.record)

    def register(self) -> None:
        check_server(self.connection)
        self._ack_and_claim(0)

    def note(self, claim: Claim, outcome: Outcome | None, others_follow: bool = False) -> None:
        """Keep an outcome for the next claim; None is a success with nothing to store.

        If other jobs are to run first, it is left where the housekeeper can find it, or else
        reported at once. So is a final failure, which Resque's list might refuse.
        """
        if outcome is None and len(claim.raw) <= LARGE:
            self._done.append(claim.ticket)
            self.in_flight.mark(claim.ticket, DONE)
            return
        outcome = outcome or outcomes.succeeded(claim, Meta())
        self._outcomes.append(outcome)
        if outcome.follows_from_success:
            self.in_flight.mark(claim.ticket, DONE)
        elif others_follow and outcome.to != "failed" and self._buffer.add(outcome):
            self.in_flight.mark_buffered(claim.ticket)
        elif others_follow:
            self.flush()

    @property
    def has_news(self) -> bool:
        """Whether the next claim has anything to report."""
        return bool(self._done or self._outcomes)

    def open_prefetch(self, to_come: int = 0, grace: float = 0) -> None:
        """Have the housekeeper take back the jobs that do not start soon, and so many to come."""
        self.in_flight.open_prefetch(to_come, grace)
        if (now := time.monotonic()) > self._woke_at + WAKE_EVERY:
            self._woke_at = now
            self.worker.wake_housekeeper()

    def give_back(self, claims: list[Claim]) -> None:
        for claim in claims:
            self.in_flight.mark(claim.ticket, WAITING)
            self._outcomes.append(outcomes.given_back(claim))
        if claims:
            self._take_turn(claims[0].queue, 0)  # a job that did not run has not had its turn

    def claim(self, want: int) -> list[Claim]:
        """Report the outcomes and claim so many jobs, waiting out an outage."""
        try:
            claims = self._ack_and_claim(want)
            while self._state in (b"again", b"arrivals") and self.worker.may_take():
                # Not twice, or a stream of arrivals could keep it from every job.
                claims = self._ack_and_claim(want, check_arrivals=self._state != b"arrivals")
            return claims
        except RedisUnavailable:
            return self._keep_trying(want)

    def flush(self) -> None:
        """Report all, and hold nothing new: a standing claim may have taken a job meanwhile."""
        while claims := self.claim(0):
            self.give_back(claims)

    def queues(self) -> list[str]:
        """The lists to claim from, first to last."""
        if self.worker.queue_list.has_globs and time.monotonic() > self._expanded_at + GLOB_REFRESH:
            self._expand_globs()
        if time.monotonic() > self._pauses_due:
            self._follow_pauses()
        return self._lists

    def any_job(self) -> bool:
        """Whether a claim is worth trying. This is far cheaper than one that names every list."""
        if self.shortlist:
            return True
        keys = self.queue_keys + self.turn_keys
        return bool(keys and self.connection.call("EXISTS", *keys))

    def any_parked(self) -> bool:
        """Whether a limit holds back a job of its queues."""
        return any(backlog.queue in self.queues() for backlog in Limits(self.client).backlogs())

    def standing_claim(self, want: int) -> Command:
        """A claim that takes a job if there is one, and else changes nothing."""
        return self.connection.invocation(self._script(), *self._standing(want))

    def try_standing_claim(self, *, check_arrivals: bool = True) -> list[Claim] | None:
        arguments = self._standing(1, check_arrivals=check_arrivals)
        return self.accept_standing(self.connection.run(self._script(), *arguments))

    def accept_standing(self, reply: Any) -> list[Claim] | None:
        """None if it was refused or could not look everywhere, which a plain claim will mend."""
        if not isinstance(reply, list) or reply[0] == b"unknown":
            return None
        self._hear_of_pauses(reply[0])
        if reply[0] == b"arrivals":
            self._hear_of_arrivals(*reply[1:])
            return self.try_standing_claim(check_arrivals=False)
        if len(reply) > 2:
            return self._accept(reply)
        return None if self.shortlist and (self.shortlist.has_more or reply[0] == b"again") else []

    def _script(self) -> Script:
        return with_rules(self.format.ack_and_claim, self.rules.text)

    def _standing(self, want: int, *, check_arrivals: bool = True) -> tuple[Argument, ...]:
        lists = self.queues()
        if self.shortlist:
            lists = self.shortlist.named_with(self._peeked)
        return self._arguments(want, 1, lists, 0, check_arrivals)

    def _take_queues(self, queues: list[str]) -> None:
        self._served = queues
        self._put_in_order([queue for queue in queues if queue not in self.paused])
        # For peeks: the likeliest first, and else as written, whatever a fair worker's turn.
        likeliest = sorted(self._lists, key=lambda name: SUFFIX in name)
        self.queue_keys = [self.format.queue_key(self.client.keys, name) for name in likeliest]
        self.turn_keys = [self.client.keys.turns + name for name in likeliest]
        self._peeked = likeliest[:MOST_PEEKS]
        are_many = min(len(self._lists), len(self._listed.names)) > MANY
        self.shortlist = Shortlist(self._queues, self._suffixes) if are_many else None

    def _put_in_order(self, queues: list[str]) -> None:
        self._queues = queues
        self._lists = [queue + suffix for suffix in self._suffixes for queue in queues]

    def _hear_of_pauses(self, state: bytes) -> None:
        self.all_paused = state == b"paused"
        if state == b"skipped":
            self._pauses_due = 0

    def _hear_of_arrivals(self, now: int, arrivals: list[bytes]) -> None:
        names = [name.decode(errors="replace") for name in arrivals]
        if self.shortlist:
            self.shortlist.hear(names, now)
        if any(map(self.worker.queue_list.serves, set(names) - self._listed.names)):
            self._listed.doubt()

    def _shorten(self, shortlist: Shortlist, named: list[str], reply: list[Any]) -> None:
        """Learn from a plain claim which lists are empty."""
        shortlist.since = min(shortlist.since, reply[1])  # the clock may have been set back
        if reply[0] == b"arrivals":
            self._hear_of_arrivals(*reply[1:])
        elif reply[0] == b"ok":
            if shortlist.has_more and not reply[2:]:
                self._state = b"again"
            shortlist.found(named, reply[2].decode() if reply[2:] else None)

    def _follow_pauses(self) -> None:
        """A peek at a paused queue would end at once, again and again."""
        paused = read_pauses(self.connection).keys() & self._served
        self._pauses_due = time.monotonic() + PAUSED_POLL if paused else math.inf
        if paused != self.paused:
            self.paused = paused
            self._take_queues(self._served)

    def _expand_globs(self) -> None:
        if self._listed.refresh():
            # A zero byte parts the fields of a held job.
            usable = (
                name for name in self._listed.names if "\0" not in name and SUFFIX not in name
            )
            self._take_queues(self.worker.queue_list.expand(usable))
        self._expanded_at = time.monotonic()

    def _ack_and_claim(self, want: int, *, check_arrivals: bool = True) -> list[Claim]:
        done, settled = self._done, self._settle_all_but_a_page() if self._outcomes else []
        if self.in_flight.is_recalled(self.in_flight.next_ticket):
            want = 0  # what it brought could not start
        lists = self.queues() if want else []
        if shortlist := self.shortlist if want else None:
            lists = shortlist.named()
        head = self._arguments(want, 0, lists, len(done), check_arrivals)
        reply = self.connection.run(self._script(), *head, *done, *flatten(settled))
        self.in_flight.remove(done + [outcome.ticket for outcome in settled])
        self._done, self._outcomes = [], []
        self._buffer.clear()
        self._hear_of_pauses(reply[0])
        self._state = reply[0]
        if shortlist:
            self._shorten(shortlist, lists, reply)
        return self._accept(reply)

    def _settle_all_but_a_page(self) -> list[Outcome]:
        """Send ahead the outcomes that are too large to go with a claim. Returns the others."""
        left = pages(self._outcomes)
        while left and (left[1:] or left[0][0].size > PAGE_BYTES):
            self.connection.run(self.format.settle, self.name, "alive", *flatten(left[0]))
            self.in_flight.remove([outcome.ticket for outcome in left.pop(0)])
            self._outcomes = [outcome for page in left for outcome in page]
        return left[0] if left else []

    def _arguments(
        self, want: int, standing: int, queues: list[str], done: int, check_arrivals: bool
    ) -> tuple[Any, ...]:
        ticket, which = self.in_flight.next_ticket, self.prefetchable if want > 1 else ""
        head = (self.name, ticket, want, standing, self._lease, len(queues), done, which)
        since = self.shortlist.since if self.shortlist and check_arrivals else ""
        return (*head, since, *queues)

    def _accept(self, reply: list[Any]) -> list[Claim]:
        first, payloads = self.in_flight.next_ticket, reply[3:]
        self.in_flight.receive(len(payloads))
        if not payloads:
            return []
        self.now, name, queue, format = reply[1], self.name, reply[2].decode(), self.format
        self._take_turn(queue, 1)
        return [Claim(name, n, queue, raw, format) for n, raw in enumerate(payloads, first)]

    def _take_turn(self, queue: str, after: int) -> None:
        """In fair order, begin the next look at this queue, or so many places after it."""
        queues = self._queues
        if self.worker.settings.order != "fair":
            return
        if self.shortlist:
            self.shortlist.take_turn(queue, after)
        elif queues[1:] and queue_of(queue) in queues:
            turn = queues.index(queue_of(queue)) + after
            self._put_in_order(queues[turn:] + queues[:turn])

    def _keep_trying(self, want: int) -> list[Claim]:
        """The first try comes at once, since the connection may only have been closed as idle.

        The housekeeper logs an outage. The worker logs only what Redis refuses to it alone.
        """
        worker, refusal = self.worker, Outage("reporting and claiming jobs")
        for tries, _ in enumerate(worker.until_stop_deadline(), 1):
            # The housekeeper can settle from the marks all but results and failures.
            if worker.stopping and not any(each.data or each.result for each in self._outcomes):
                break
            serves_others = tries % PROBE_EVERY == 0 and self._takes_a_heartbeat()
            try:
                claims = self._ack_and_claim(want if worker.may_take() else 0)
            except RedisUnavailable as error:
                if serves_others:
                    refusal.began(error)
                worker.cause = str(error)
                worker.wait(RETRY)
            else:
                refusal.ended()
                worker.cause = ""
                return claims
        raise Dismissed

    def _takes_a_heartbeat(self) -> bool:
        try:
            return bool(self.connection.run(self.format.heartbeat, self._lease))
        except RedisUnavailable:
            return False
