"""The housekeeper's chores for the native queue: what happens because time has passed."""

import select
import socket
import time

from jobpool.config.places import digest
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.engines.native.watch import LOOK, POLL
from jobpool.pool.engine import Chore
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.log import log
from jobpool.pool.messages import Briefing
from jobpool.queue import cron, scripts
from jobpool.queue.app import App
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.failed import FailedList
from jobpool.queue.sweep import Sweep

MISDIRECTED = -1  # from promote.lua
SEARCH_SHARE, LONGEST_REST = 0.02, 300.0


def _in_office(briefing: Briefing) -> bool:
    return briefing.current and not briefing.leaving


def _rest(began: float, at_least: float) -> None:
    """So long that a search which finds nothing takes a small share of the time, at any size."""
    time.sleep(min(max((time.monotonic() - began) / SEARCH_SHARE, at_least), LONGEST_REST))


class Upkeep:
    def __init__(self, app: App) -> None:
        self.app, self.store = app, app.store()
        self._failed, self._sweep = FailedList(self.store), Sweep(self.store)
        self._cron: cron.Scheduler | None = None
        self._alarm = self.store.link()
        self._listening_since: float | None = None

    def chores(self) -> list[Chore]:
        chores = [self.releasing_delayed_jobs, self.dropping_old_failures, self.sweeping]
        chores.append(
            self.firing_cron_jobs
        )  # even without schedules: the last may have been removed
        return [as_store_trouble(chore) for chore in chores]

    def releasing_delayed_jobs(self, desk: Desk) -> None:
        wait = self.store.run(scripts.PROMOTE)
        if wait == MISDIRECTED:
            self._failed.admit_misdirected()
        elif wait != 0:
            try:
                self._sleep_until_alarm(1.0 if wait is None else min(wait / 1e6, 1.0))
            except RedisUnavailable:  # also from a full Redis, which lets nobody block
                self._listening_since = None
                time.sleep(POLL)

    def firing_cron_jobs(self, desk: Desk) -> None:
        desk.wait_for(lambda briefing: _in_office(briefing) and not desk.generation.behaviour.burst)
        if self._cron is None:
            pool = f"{socket.gethostname()} {desk.generation.board.run_dir.path}"
            self._cron = cron.Scheduler(self.store, self.app.schedules, digest(pool))
        wait, lapsed = self._cron.fire_due()
        for name in lapsed:
            log.warning("a tick of %s lapses, as its last run has not ended", name)
        time.sleep(min(wait, 5))

    def dropping_old_failures(self, desk: Desk) -> None:
        # Not before the takeover: a release that never serves must change nothing.
        desk.wait_for(
            lambda briefing: _in_office(briefing) and briefing.config.settings.keep_failed
        )
        age, began = desk.briefing.config.settings.keep_failed, time.monotonic()
        if age and not self._failed.expire(age):
            _rest(began, at_least=1)

    def sweeping(self, desk: Desk) -> None:
        desk.wait_for(_in_office)
        began = time.monotonic()
        self._sweep.forget_deleted_queues()
        self._sweep.forget_schedules({schedule.key for schedule in self.app.schedules})
        if freed := self._sweep.free_orphaned_ids():
            log.warning("freed %d unique id(s) whose jobs no longer exist", freed)
        else:
            _rest(began, at_least=5)

    def _sleep_until_alarm(self, seconds: float) -> None:
        """Timed here, since Redis ends a blocked command only to a tenth of a second."""
        alarm, now = self._alarm, time.monotonic()
        if self._listening_since is None or now > self._listening_since + 2 * LOOK:
            if self._listening_since is not None:
                alarm.close()  # it has gone silent
            alarm.send(alarm.watch("jobpool:alarm", LOOK))
            self._listening_since = now
        poller = select.poll()
        poller.register(alarm.fileno(), select.POLLIN)
        if poller.poll(seconds * 1000):
            self._listening_since = None
            alarm.read()
