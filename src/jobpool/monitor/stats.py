"""The housekeeper's regular look at the stores, whose result the manager keeps for all who ask."""

import math
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from copy import copy

from jobpool.config import GroupSettings, redact
from jobpool.monitor.autoscaling import Autoscaler
from jobpool.monitor.stalls import Problems
from jobpool.monitor.status import percentiles
from jobpool.pool.control import QueueSummary, StatsSummary
from jobpool.pool.engine import Context, Engine
from jobpool.pool.generation import Generation, StatsReport
from jobpool.store import Stats, StoreUnavailable

PERIOD, PERIOD_WITH_RANGES = 2.0, 0.25
SHORTEST_GAP = 0.1  # however many ask
TIMEOUT = 0.7  # with the gap, less than the manager waits for a report
ROOM, QUEUE_SIZE = 150_000, 130  # bytes of a datagram, and of a queue in it besides its name


class StatsCollector:
    """Asks the engines for their stats, draws the conclusions, and reports to the manager."""

    def __init__(
        self,
        generation: Generation,
        context: Context,
        on_report: Callable[[Mapping[str, Stats], StatsSummary], None],
    ) -> None:
        self._on_report = on_report
        self._context, self._manager = context, generation.to_manager
        self._readers = {name: Reader(e) for name, e in generation.application.engines.items()}
        self._autoscaler, self._problems = Autoscaler(generation), Problems(generation.board)
        self._posted: tuple[Mapping[str, int], int] = ({}, 0)
        self._posted_at = -math.inf
        self._answers: Mapping[str, Stats | str] | None = None
        self._summary = StatsSummary()  # of those
        self._delivered: StatsSummary | None = None

    def collect(self) -> None:
        state, readers = self._context.state, self._readers.items()
        wait([asked for name, r in readers if (asked := r.ask(state.groups(name)))], TIMEOUT)
        answers = {name: reader.answer() for name, reader in readers}
        stats = {name: each for name, each in answers.items() if isinstance(each, Stats)}
        if answers != self._answers:  # of thousands of empty queues, that is quicker to tell
            self._answers, self._summary = answers, summarise(answers)
        levels, summary = self._autoscaler.levels(self._context.state, stats), copy(self._summary)
        self._problems.add_to(summary, self._context.state, stats)
        news, now = (levels, state.reports_asked), time.monotonic()
        if news != self._posted or now - self._posted_at >= PERIOD:
            is_known = summary == self._delivered
            if self._manager.post(StatsReport(None if is_known else summary, *news)):
                self._delivered = summary
            self._posted, self._posted_at = news, now
            self._on_report(stats, summary)

        period = PERIOD_WITH_RANGES if levels else PERIOD
        self._context.wait_for(lambda latest: latest != state, period)
        if (early := now + SHORTEST_GAP - time.monotonic()) > 0:
            time.sleep(early)


class Reader:
    """Asks one engine for its stats, in a thread of its own, so that it holds up no other."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._thread = engine, ThreadPoolExecutor(1, "stats")
        self._question: Future[None] | None = None
        self._asked_at = self._took = 0.0
        self._answer: Stats | str = "its store has not answered yet"

    def ask(self, groups: Mapping[str, GroupSettings]) -> Future[None] | None:
        """None while the last question is still open."""
        if self._question and not self._question.done():
            return None
        self._asked_at = time.monotonic()
        self._question = self._thread.submit(self._read, groups)
        return self._question

    def answer(self) -> Stats | str:
        """The latest stats, or why there are none. A store that is always slow is not silent."""
        silence = time.monotonic() - self._asked_at
        is_open = self._question and not self._question.done()
        if is_open and isinstance(self._answer, Stats) and silence >= TIMEOUT + 2 * self._took:
            return f"Redis has not answered for {silence:.0f} s"
        return self._answer

    def _read(self, groups: Mapping[str, GroupSettings]) -> None:
        try:
            self._answer = self._engine.stats(groups)
            self._took = time.monotonic() - self._asked_at
        except Exception as error:
            cause = str(error) if isinstance(error, StoreUnavailable) else repr(error)
            self._answer = redact(cause)[:500]


def summarise(answers: Mapping[str, Stats | str]) -> StatsSummary:
    """All engines' stats in one datagram. If that is too small, the shortest queues are cut."""
    stats = {name: each for name, each in answers.items() if isinstance(each, Stats)}
    queues = [(engine, queue) for engine, each in stats.items() for queue in each.queues]
    kept, room = [], ROOM
    for engine, q in sorted(queues, key=lambda pair: -pair[1].waiting - pair[1].limited):
        if (size := len("".join([q.name, *q.limits]).encode()) + QUEUE_SIZE) <= room:
            waits = percentiles(q.waits, lower_bound=True) if q.waits else None
            state = q.name, engine, q.waiting, q.oldest, q.lower_bound
            kept.append(QueueSummary(*state, waits, q.limited, tuple(q.limits)))
            room -= size
    return StatsSummary(
        kept,
        queues_left_out=len(queues) - len(kept),
        delayed=sum(each.delayed for each in stats.values()) if stats else None,
        failed=sum(each.failed for each in stats.values()) if stats else None,
        errors={name: each for name, each in answers.items() if isinstance(each, str)},
    )
