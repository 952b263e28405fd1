"""Celery's scheduler classes: choosing the app's, and fitting it to a beat that changes hosts."""

import contextlib
import heapq
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from celery import Celery, schedules
from celery.beat import PersistentScheduler, ScheduleEntry, Scheduler
from celery.utils.imports import load_extension_class_names, symbol_by_name
from celery.utils.time import maybe_make_aware

from jobpool.config import ConfigError
from jobpool.queue.beat import BeatEntry, LastRun

MOST_PUBLISHED = 1000  # entries, those that are due first

# Is given an entry that is due, its new last run, and a function that publishes its task.
SendTick = Callable[[ScheduleEntry, LastRun, Callable[[Any], Any]], Any]


def choose(app: Celery, setting: bool | str | None) -> type | None:
    """The class that the pool is to run, if any. Raises ConfigError for what it could not run."""
    if setting is False:
        return None
    name = setting if isinstance(setting, str) else app.conf.beat_scheduler
    try:
        found = symbol_by_name(name, dict(load_extension_class_names("celery.beat_schedulers")))
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"beat's scheduler {name} cannot be imported: {error}") from None
    if Scheduler not in getattr(found, "__mro__", ()):
        raise ConfigError(f"beat's scheduler {name} is no subclass of celery.beat.Scheduler")
    if found.Entry is ScheduleEntry:
        for key, fields in app.conf.beat_schedule.items():
            _check_entry(app, key, fields)
    # An app that has never had a beat must not lose its results to `celery.backend_cleanup` now.
    return found if setting or app.conf.beat_schedule or found is not PersistentScheduler else None


def _check_entry(app: Celery, name: str, fields: Mapping[str, Any]) -> None:
    try:
        entry = ScheduleEntry(**dict(fields, name=name, app=app))
        if not entry.task or not hasattr(entry.schedule, "is_due"):
            raise ValueError("it needs a `task`, and seconds or a crontab as its `schedule`")
    except (TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"the entry {name!r} of beat_schedule is not valid: {error}") from None


def name_of(app: Celery) -> str:
    """Apps that share a broker have a beat each, and differ in their name or default queue."""
    return f"{app.main or ''}:{app.conf.task_default_queue}"


def keeps_own_state(scheduler: Any) -> bool:
    """Whether it stores its last runs where all hosts find them."""
    return not issubclass(scheduler, PersistentScheduler) and scheduler.sync is not Scheduler.sync


def leading(scheduler: Any, send_tick: SendTick) -> type:
    """A subclass that sends through `send_tick`, stores each tick just after, and has no file."""

    class Leading(scheduler):
        persistence = _NoFile
        producer = None  # or it would connect, and wait out an outage where no lease is renewed
        _reserved: ScheduleEntry | None = None  # the next instance of the entry being sent

        def reserve(self, entry: ScheduleEntry) -> ScheduleEntry:
            self._reserved = super().reserve(entry)
            return self._reserved

        def should_sync(self) -> bool:
            return not self._reserved and super().should_sync()

        def apply_async(
            self, entry: ScheduleEntry, producer: object = None, advance: bool = True, **more: Any
        ) -> Any:
            following = self.reserve(entry) if advance or not self._reserved else self._reserved
            try:
                return send_tick(entry, last_run(following), partial(self.publish_entry, entry))
            finally:
                self._reserved = None
                self._do_sync()

        def publish_entry(self, entry: ScheduleEntry, producer: object) -> Any:
            return super().apply_async(entry, producer=producer, advance=False)

    Leading.__name__ = scheduler.__name__
    return Leading


class _NoFile(dict[str, Any]):
    """Stands in for `shelve`, and for the shelf that it opens."""

    @classmethod
    def open(cls, *_: object, **__: object) -> "_NoFile":
        return cls()

    def sync(self) -> None:
        pass

    close = sync


def last_run(entry: ScheduleEntry) -> LastRun:
    return LastRun(maybe_make_aware(entry.last_run_at).timestamp(), entry.total_run_count)


def restore(scheduler: Scheduler, runs: Mapping[str, LastRun]) -> None:
    for name, entry in scheduler.schedule.items():
        if run := runs.get(name):
            entry.last_run_at = datetime.fromtimestamp(run.at, scheduler.app.timezone)
            entry.total_run_count = run.times


def has_sent(entry: ScheduleEntry, run: LastRun) -> bool:
    """Whether `run`, of which its scheduler may not know, was for the tick that is now due."""
    if not run.times or run.at <= last_run(entry).at:
        return False
    schedule = entry.schedule
    sent_at = datetime.fromtimestamp(run.at, entry.app.timezone)
    if not schedule.is_due(sent_at)[0]:
        return True
    with contextlib.suppress(AttributeError, NotImplementedError):
        # A schedule of a single moment stays due for ever.
        return bool(schedule.now() + schedule.remaining_estimate(sent_at) < sent_at)
    return False


def describe(scheduler: Scheduler) -> list[BeatEntry]:
    """The entries as of the scheduler's last tick."""
    app, found = scheduler.app, []
    for due, _, entry in heapq.nsmallest(MOST_PUBLISHED, scheduler._heap or ()):
        run, zone = last_run(entry), str(getattr(entry.schedule, "tz", app.timezone))
        what = entry.name, entry.task, _queue(app, entry), _in_words(entry.schedule), zone
        found.append(BeatEntry(*what, last=run.at if run.times else None, next=round(due, 1)))
    return found


def _queue(app: Celery, entry: ScheduleEntry) -> str:
    task = app.tasks.get(entry.task)
    options = {"queue": entry.options.get("queue") or getattr(task, "queue", None)}
    try:
        route = app.amqp.router.route(options, entry.task, entry.args, entry.kwargs, task)
        return str(route["queue"].name)
    except Exception:  # of the app's own router, which is reported when the entry is sent
        return ""


def _in_words(schedule: Any) -> str:
    if isinstance(schedule, schedules.crontab):
        fields = ("minute", "hour", "day_of_month", "month_of_year", "day_of_week")
        return " ".join(str(getattr(schedule, f"_orig_{name}")) for name in fields)
    if isinstance(schedule, schedules.schedule):
        return f"every {schedule.seconds:g} s"
    return repr(schedule)
