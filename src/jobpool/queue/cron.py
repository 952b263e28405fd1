"""Jobs on a calendar. Any number of housekeepers may ask; Redis lets one fire each tick."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from jobpool.queue import payload, scripts
from jobpool.queue.client import Client
from jobpool.queue.enqueuer import Enqueuer
from jobpool.queue.logger import app_logger
from jobpool.queue.schedules import Definition, publish

PAGE = 500


class Calendar:
    """A cron expression in a time zone."""

    def __init__(self, expression: str, tz: str) -> None:
        self.expression, self.tz = expression, tz
        try:
            self._zone = ZoneInfo(tz)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"no time zone {tz!r}; try 'Europe/Berlin'") from None
        try:
            parsed = CronSim(expression, datetime.now(self._zone))
        except CronSimError as error:
            raise ValueError(f"{expression!r} is no cron expression: {error}") from None
        # cronsim minds daylight saving only with five fields, and takes only `*` for every hour.
        minute, hour, *days = expression.split()[-5:]
        self._minutes = " ".join([minute, "*" if len(parsed.hours) == 24 else hour, *days])
        self._seconds = sorted(parsed.seconds)

    def next_tick(self, after: float) -> float:
        for minute in CronSim(self._minutes, datetime.fromtimestamp(after - 60, self._zone)):
            for second in self._seconds:
                if (tick := minute.timestamp() + second) > after:
                    return tick
        return float("inf")


class Schedule(Calendar):
    """A calendar, and the job that it enqueues."""

    def __init__(
        self,
        expression: str,
        tz: str,
        job: Enqueuer[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] = {},
    ) -> None:
        try:
            super().__init__(expression, tz)
        except ValueError as error:
            raise ValueError(f"{job.name}: {error}") from None
        # This also refuses what no tick could enqueue.
        self._payload = replace(job, hooks=()).write(args, kwargs, "", "")
        self.job, self.args, self.kwargs = job, args, kwargs
        # A changed schedule starts afresh: ticks that it would have had earlier were never missed.
        self.key = f"{job.name} {expression} {tz}"
        self.id = f"cron:{job.name}"

    def tell_apart_from(self, earlier: Sequence["Schedule"]) -> None:
        """Keep it from sharing an id or a state with its job's other schedules."""
        if self.args or self.kwargs:  # numbered, as their JSON may differ from process to process
            number = 1 + sum(other.job.name == self.job.name for other in earlier)
            self.id += f":{number}"
            self.key += f" {number}"
        elsewhere = [other for other in earlier if other.job.queue != self.job.queue]
        if any(other.id == self.id for other in elsewhere):
            self.id += f":{self.job.queue}"
        if any(other.key == self.key for other in elsewhere):
            self.key += f" {self.job.queue}"

    def definition(self) -> Definition:
        job, stored = self.job, self._payload.decode() + "0}}"
        return Definition(self.id, job.name, job.queue, self.expression, self.tz, stored)

    def fire(self, client: Client, last: bytes) -> bool:
        """Enqueue a run, as one with a unique id. False if the last run has not ended."""
        id, run = self.id, payload.new_run(recorded=bool(self.job.keep_result))
        try:
            job = self.job.write(self.args, self.kwargs, run, id)
        except Exception:  # there is no caller to tell, and the tick must not be lost
            problem = "an on_enqueue hook failed, so %s is enqueued without headers"
            app_logger().exception(problem, self.job.name)
            job = replace(self.job, hooks=()).write(self.args, self.kwargs, run, id)
        return client.run(scripts.CRON_FIRE, self.key, last, self.job.queue, job, id, run) is None


class Cron:
    """Fires one pool's schedules.

    Redis remembers when each schedule last fired, so any number of missed ticks make one run.
    No tick was missed, though, while a schedule was out of the code. So pools mark the schedules
    that they have given up, and one that starts with a marked schedule takes it for new. An old
    release that runs beside the new one has started already, and keeps its ticks.
    """

    def __init__(self, client: Client, schedules: Sequence[Schedule], pool: str) -> None:
        """`pool` is a name that stays the same through this pool's swaps and restarts."""
        self.client, self.pool = client, pool
        self.schedules = {schedule.key.encode(): schedule for schedule in schedules}
        self._names = {schedule.job.name.encode() for schedule in schedules}
        self._started = self._is_published = False

    def fire_due(self) -> tuple[float, list[str]]:
        """Returns the seconds until there may be more to do, and the jobs that skipped a tick."""
        stored = self.client.hash(self.client.keys.cron)
        if not self._started:
            self._forget_returning(stored)
            self._started = True
        self._is_published &= stored.keys() >= self.schedules.keys()  # Redis may have lost them
        retired = self._retired(stored.keys() - self.schedules.keys())
        for start in range(0, len(retired), PAGE):
            self.client.run(scripts.CRON_REGISTER, self.pool, 0, *retired[start : start + PAGE])

        wait, skipped, keys = math.inf, [], list(self.schedules)
        for start in range(0, len(keys), PAGE):
            page = keys[start : start + PAGE]
            micros, firings = self.client.run(scripts.CRON_REGISTER, self.pool, len(page), *page)
            now = micros / 1e6
            for key, last in zip(page, firings, strict=True):
                schedule = self.schedules[key]
                tick = schedule.next_tick(int(last) / 1e6)
                if tick <= now and not schedule.fire(self.client, last):
                    skipped.append(schedule.job.name)
                wait = min(wait, max(0.0, tick - now))
        if not self._is_published:  # only now, or a cleanup would take them for leftovers
            publish(self.client, ((key, each.definition()) for key, each in self.schedules.items()))
            self._is_published = True
        return wait, skipped

    def _retired(self, others: set[bytes]) -> list[bytes]:
        """Those that this pool has replaced or removed. The rest may be another app's."""
        pools, pool = (
            self.client.hash(self.client.keys.cron_pools) if others else {},
            self.pool.encode(),
        )
        return [key for key in others if _job_name(key) in self._names or pools.get(key) == pool]

    def _forget_returning(self, stored: dict[bytes, bytes]) -> None:
        """Drop the last firing of each schedule that comes back into the code."""
        marked, replaced_at = (
            self.client.hash(self.client.keys.cron_retired),
            defaultdict[bytes, float](float),
        )
        for key in stored.keys() - self.schedules.keys():
            name = _job_name(key)
            replaced_at[name] = max(replaced_at[name], int(stored[key]) / 1e6)
        for key in stored.keys() & self.schedules.keys():
            # 0.1.0 marks nothing, but may have fired another schedule of the job in its place.
            tick = self.schedules[key].next_tick(int(stored[key]) / 1e6)
            if key in marked or tick < replaced_at[_job_name(key)]:
                self.client.run(scripts.HDEL_IF_EQUAL, self.client.keys.cron, key, stored[key])


def _job_name(key: bytes) -> bytes:
    """What precedes a key's expression, whose first two fields are numeric."""
    return re.split(rb"\s+(?=[-\d*,/]+\s+[-\d*,/]+\s)", key, maxsplit=1)[0]
