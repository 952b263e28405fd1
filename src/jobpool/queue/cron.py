"""Jobs on a calendar. Any number of housekeepers may ask; Redis lets one fire each tick."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from jobpool.queue import payload, scripts
from jobpool.queue.enqueuer import Enqueuer
from jobpool.queue.store import Store


class Schedule:
    def __init__(self, expression: str, tz: str, job: Enqueuer[..., Any]) -> None:
        try:
            self.zone = ZoneInfo(tz)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError(f"{job.name}: no time zone {tz!r}; try 'Europe/Berlin'") from None
        try:
            parsed = CronSim(expression, datetime.now(self.zone))
        except CronSimError as error:
            raise ValueError(f"{job.name}: {expression!r} is no cron expression: {error}") from None
        job.check_call((), {})
        # cronsim minds daylight saving only with five fields, and takes only `*` for every hour.
        minute, hour, *days = expression.split()[-5:]
        self._minutes = " ".join([minute, "*" if len(parsed.hours) == 24 else hour, *days])
        self._seconds = sorted(parsed.seconds)
        self.job = job
        # A changed schedule starts afresh: ticks that it would have had earlier were never missed.
        self.key = f"{job.name} {expression} {tz}"

    def next_tick(self, after: float) -> float:
        for minute in CronSim(self._minutes, datetime.fromtimestamp(after - 60, self.zone)):
            for second in self._seconds:
                if (tick := minute.timestamp() + second) > after:
                    return tick
        return float("inf")

    def fire(self, store: Store, last: bytes) -> bool:
        """Enqueue a run, as one with a unique id. False if the last run has not ended."""
        id, run = f"cron:{self.job.name}", payload.new_run()
        job = self.job.write((), {}, run, id)
        return store.run(scripts.TICK, self.key, last, self.job.queue, job, id, run) is None


def fire_due(store: Store, schedules: Sequence[Schedule]) -> tuple[float, list[str]]:
    """Returns the seconds until there may be more to do, and the jobs whose tick lapsed.

    Redis remembers when each schedule last fired, so any number of missed ticks make one run.
    """
    key = f"{store.prefix}jobpool:cron"
    firings = store.call("HMGET", key, *(schedule.key for schedule in schedules))
    now = store.now()
    wait, lapsed = float("inf"), []
    for schedule, last in zip(schedules, firings, strict=True):
        if last is None:
            store.call("HSETNX", key, schedule.key, int(now * 1e6))
        tick = schedule.next_tick(int(last) / 1e6 if last else now)
        if tick <= now and not schedule.fire(store, last):
            lapsed.append(schedule.job.name)
        wait = min(wait, max(0.0, tick - now))
    return wait, lapsed
