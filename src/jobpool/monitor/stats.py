"""The housekeeper's round of the stores, whose result the manager keeps for all who ask."""

import math
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from jobpool.config import redact
from jobpool.monitor.autoscaling import Autoscaler
from jobpool.monitor.findings import Findings
from jobpool.monitor.waits import percentiles
from jobpool.pool.engine import Stats, StoreUnavailable
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.messages import StatsReport

PERIOD, PERIOD_WITH_RANGES = 2.0, 0.25
SHORTEST_GAP = 0.1  # however many ask
PATIENCE = 0.7  # with the gap, less than the manager waits for a survey
ROOM, QUEUE_SIZE = 150_000, 100  # bytes of a datagram, and of a queue in it besides its name


class Lookout:
    """Asks one engine for its figures, in a thread of its own, so that it holds up no other."""

    def __init__(self, context: Context, engine: str) -> None:
        self._context, self._engine = context, engine
        self._thread = ThreadPoolExecutor(1, f"surveying {engine}")
        self._question: Future[None] | None = None
        self._asked_at = self._took = 0.0
        self._answer: Stats | str = "its store has not answered yet"

    def ask(self) -> Future[None] | None:
        """None while the last question is still open."""
        if self._question and not self._question.done():
            return None
        self._asked_at = time.monotonic()
        self._question = self._thread.submit(self._look)
        return self._question

    def answer(self) -> Stats | str:
        """The latest figures, or why there are none. A store that is always slow is not silent."""
        silence = time.monotonic() - self._asked_at
        is_open = self._question and not self._question.done()
        if is_open and isinstance(self._answer, Stats) and silence >= PATIENCE + 2 * self._took:
            return f"Redis has not answered for {silence:.0f} s"
        return self._answer

    def _look(self) -> None:
        try:
            self._answer = self._context.housekeeping_by_engine[self._engine].figures(
                self._context.groups_of(self._engine)
            )
            self._took = time.monotonic() - self._asked_at
        except Exception as error:
            self._answer = redact(
                str(error) if isinstance(error, StoreUnavailable) else repr(error)
            )[:500]


class StatsCollector:
    def __init__(self) -> None:
        self._lookouts: dict[str, Lookout] = {}
        self._autoscaler = Autoscaler()
        self._findings = Findings()
        self._posted: tuple[Mapping[str, int], int] = ({}, 0)
        self._posted_at = -math.inf

    def surveying_the_queues(self, context: Context) -> None:
        manager_state = context.manager_state
        answers = self._ask_all(context)
        figures = {name: each for name, each in answers.items() if isinstance(each, Stats)}
        levels = self._autoscaler.levels(context, figures)
        findings = self._findings.of(context, figures)
        news, now = (levels, manager_state.reports_asked), time.monotonic()
        if news != self._posted or now - self._posted_at >= PERIOD:
            context.generation.to_manager.post(StatsReport(summarise(answers) | findings, *news))
            self._posted, self._posted_at = news, now

        time.sleep(SHORTEST_GAP)
        period = PERIOD_WITH_RANGES if levels else PERIOD
        context.wait_for(lambda latest: latest != manager_state, period - SHORTEST_GAP)

    def _ask_all(self, context: Context) -> dict[str, Stats | str]:
        self._lookouts = self._lookouts or {
            name: Lookout(context, name) for name in context.housekeeping_by_engine
        }
        wait(list(filter(None, map(Lookout.ask, self._lookouts.values()))), PATIENCE)
        return {name: lookout.answer() for name, lookout in self._lookouts.items()}


def summarise(answers: Mapping[str, Stats | str]) -> dict[str, Any]:
    """All engines' figures in one datagram. If that is too small, the shortest queues are cut."""
    figures = {name: each for name, each in answers.items() if isinstance(each, Stats)}
    queues = [(engine, queue) for engine, each in figures.items() for queue in each.queues]
    kept, room = [], ROOM
    for engine, queue in sorted(queues, key=lambda pair: -pair[1].waiting):
        if (size := len(queue.name.encode()) + QUEUE_SIZE) <= room:
            waits = percentiles(queue.waits) if queue.waits else None
            kept.append(vars(queue) | {"engine": engine, "waits": waits})
            del kept[-1]["claimed"]  # only for finding stalls
            room -= size
    return {
        "queues": kept,
        "queues_left_out": len(queues) - len(kept),
        "delayed": sum(each.delayed for each in figures.values()) if figures else None,
        "failed": sum(each.failed for each in figures.values()) if figures else None,
        "errors": {name: each for name, each in answers.items() if isinstance(each, str)},
    }
