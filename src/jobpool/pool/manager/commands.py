"""The requests that the manager answers on its control socket."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from jobpool.config import ConfigError, QueueList, parse_count, parse_counts
from jobpool.pool import output
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager.events import Request
from jobpool.pool.messages import StatsReport

if TYPE_CHECKING:
    from jobpool.pool.manager.manager import Manager

STATS_TIMEOUT = 1.0


class Commands:
    def __init__(self, manager: Manager) -> None:
        self.manager = manager
        self.started = time.monotonic()
        self.reports_asked = 0
        self.figures: Mapping[str, Any] | None = None
        self._surveyed_at = self.started
        self._awaiting_survey: dict[Request, tuple[int, float]] = {}

    def serve(self, request: Request) -> None:
        table: dict[str, Callable[[Request], None]] = {
            "describe": self._describe,
            "reload": self._reload,
            "scale": self._scale,
            "pause": self._pause,
        }
        try:
            if self.manager.leaving and not self.manager.current:
                request.answer(moved=True)  # it came in just before a takeover
            elif request.command in table:
                table[request.command](request)
            else:
                self.manager.host.serve(self.manager, request)
        except Refused as error:
            request.refuse(error)
        except ConfigError as error:
            request.refuse(Refused(str(error), status=2))
        except Exception as error:
            log.exception("the request %r failed", request.command)
            request.refuse(Refused(f"the manager could not do that: {error!r}"))

    def description(self) -> dict[str, Any]:
        """All that only the manager knows. The workers are on the scoreboard."""
        manager, crew, loader = self.manager, self.manager.crew, self.manager.roster.loader
        ready, wanted = crew.ready_counts(), manager.demand.wanted(crew.config)
        groups = {
            name: {
                "min": count.min,
                "max": count.max,
                "wanted": wanted[name],
                "ready": ready[name],
                "engine": crew.config.group(name).engine,
                "scaled": name in manager.demand.scaled,
                "deaths": manager.workforce.deaths[name],
                "failures": failure.failures if (failure := crew.boot_failures.get(name)) else 0,
                "cause": failure.cause if failure else None,
            }
            for name, count in manager.demand.counts(crew.config).items()
        }
        return {
            "pid": manager.generation.manager,
            "housekeeper": manager.housekeeper.pid,
            "generation": manager.board.generation,
            "appname": manager.generation.appname,
            "environment": crew.config.environment,
            "phase": manager.phase,
            "paused": manager.demand.paused,
            "dormant": manager.demand.dormant,
            "uptime": time.monotonic() - self.started,
            "loader_error": loader.outage.cause if loader else None,
            "log_dropped": manager.log_backlog.dropped,
            "log_stopped": output.stdout.stopped and not output.stdout.flows,
            "groups": groups,
            "figures": self.figures,
            "figures_age": time.monotonic() - self._surveyed_at,
        }

    def summary(self) -> str:
        return self.manager.roster.summary()

    def surveyed(self, survey: StatsReport) -> None:
        self.figures, self._surveyed_at = survey.figures, time.monotonic()
        self.tick(survey.answers)

    def tick(self, surveys_answered: int = 0) -> None:
        for request, (number, deadline) in list(self._awaiting_survey.items()):
            if number <= surveys_answered or time.monotonic() > deadline:
                del self._awaiting_survey[request]
                request.answer(**self.description(), fresh=number <= surveys_answered)

    def _describe(self, request: Request) -> None:
        """With `fresh`, the answer waits a second at most for new figures from the housekeeper."""
        if request.arguments.get("fresh"):
            self.reports_asked += 1
            deadline = time.monotonic() + STATS_TIMEOUT
            self._awaiting_survey[request] = self.reports_asked, deadline
        else:
            request.answer(**self.description())

    def _reload(self, request: Request) -> None:
        if self.manager.leaving:
            raise Refused(f"the manager is {self.manager.phase}")
        self.manager.reload(request)

    def _scale(self, request: Request) -> None:
        demand, config = self.manager.demand, self.manager.crew.config
        group = QueueList.parse(request.arguments["group"]).name
        count, stated = parse_count(request.arguments["count"]), demand.stated(config)
        if group not in stated:
            raise ConfigError(f"the pool has no group {group}; it has {'; '.join(stated)}")
        counts = demand.counts(config) | {group: count}
        parse_counts({name: count.max for name, count in counts.items()})  # the limit on the total
        demand.scaled[group] = count, stated[group]
        if count == stated[group]:
            del demand.scaled[group]
        log.info("scaled by hand: %s", self.summary())
        request.answer(group=group)

    def _pause(self, request: Request) -> None:
        self.manager.set_paused(bool(request.arguments["paused"]))
        request.answer()
