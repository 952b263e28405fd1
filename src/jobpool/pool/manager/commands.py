"""The requests of the control socket that concern the pool itself."""

import time
from collections.abc import Callable, Mapping

from jobpool.config import ConfigError, QueueList, parse_count, parse_counts
from jobpool.pool import output
from jobpool.pool.control import Description, GroupDescription, Refused
from jobpool.pool.log import log
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.manager import Manager

STATS_TIMEOUT = 1.0

Handlers = Mapping[str, Callable[[Request], None]]


class Commands:
    """Answers these requests, and passes those in `more` to their handlers."""

    def __init__(self, manager: Manager, more: Handlers) -> None:
        self.manager, self.started = manager, time.monotonic()
        own = {"describe": self._describe, "reload": self._reload, "scale": self._scale}
        self._handlers = {**own, "pause": self._pause, **more}
        self._awaiting_stats: dict[Request, tuple[int, float]] = {}

    def serve(self, request: Request) -> None:
        try:
            if self.manager.leaving and not self.manager.workers.current:
                request.answer(moved=True)  # it came in just before a takeover
            elif request.command in self._handlers:
                self._handlers[request.command](request)
            else:
                raise Refused(f"this manager has no command {request.command!r}", status=2)
        except Refused as error:
            request.refuse(error)
        except ConfigError as error:
            request.refuse(Refused(str(error), status=2))
        except Exception as error:
            log.exception("the request %r failed", request.command)
            request.refuse(Refused(f"the manager could not do that: {error!r}"))

    def description(self) -> Description:
        manager, active = self.manager, self.manager.active
        ready, wanted = active.ready_counts(), manager.counts.wanted(active.config)
        groups = {
            name: GroupDescription(
                *(count.min, count.max, wanted[name], ready[name]),
                engine=active.config.group(name).engine,
                scaled=name in manager.counts.scaled,
                deaths=manager.workers.deaths[name],
                failures=failure.failures if (failure := active.boot_failures.get(name)) else 0,
                cause=failure.cause if failure else None,
            )
            for name, count in manager.counts.ranges(active.config).items()
        }
        return Description(
            pid=manager.generation.manager,
            phase=manager.phase,
            housekeeper=manager.housekeeper.pid,
            generation=manager.board.generation,
            appname=manager.generation.appname,
            environment=active.config.environment,
            paused=manager.counts.paused,
            dormant=manager.counts.dormant,
            uptime=time.monotonic() - self.started,
            sidecar_problems=[p for each in manager.sidecars.values() if (p := each.problem())],
            loader_error=manager.loader.outage.cause if manager.loader else None,
            log_dropped=manager.log_backlog.dropped,
            log_stopped=output.stdout.stopped and not output.stdout.flows,
            import_time=spawner.import_time if (spawner := manager.generation.spawner) else 0,
            groups=groups,
            stats=manager.stats,
            stats_age=time.monotonic() - manager.reported_at,
        )

    def tick(self) -> None:
        """Answer those who have waited for new stats, once these are there or overdue."""
        for request, (number, deadline) in list(self._awaiting_stats.items()):
            if number <= self.manager.reports_answered or time.monotonic() > deadline:
                del self._awaiting_stats[request]
                request.answer(self.description())

    def _describe(self, request: Request) -> None:
        if request.arguments.get("fresh"):
            self.manager.reports_asked += 1
            deadline = time.monotonic() + STATS_TIMEOUT
            self._awaiting_stats[request] = self.manager.reports_asked, deadline
        else:
            request.answer(self.description())

    def _reload(self, request: Request) -> None:
        if self.manager.leaving:
            raise Refused(f"the manager is {self.manager.phase}")
        self.manager.reload(request)

    def _scale(self, request: Request) -> None:
        counts, config = self.manager.counts, self.manager.active.config
        group = QueueList.parse(request.arguments["group"]).name
        count, stated = parse_count(request.arguments["count"]), counts.stated(config)
        if group not in stated:
            raise ConfigError(f"the pool has no group {group}; it has {'; '.join(stated)}")
        ranges = counts.ranges(config) | {group: count}
        parse_counts({name: count.max for name, count in ranges.items()})  # the limit on the total
        counts.scaled[group] = count, stated[group]
        if count == stated[group]:
            del counts.scaled[group]
        log.info("scaled by hand: %s", self.manager.summary())
        request.answer(group=group)

    def _pause(self, request: Request) -> None:
        self.manager.set_paused(bool(request.arguments["paused"]))
        request.answer()
