"""The housekeeper's chores for the native queue: what happens because time has passed."""

import select
import socket
import time

from jobpool.config.paths import digest
from jobpool.engines.native.idle import LOOK, POLL
from jobpool.engines.native.trouble import as_store_trouble
from jobpool.pool.engine import PeriodicTask
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.log import log
from jobpool.pool.messages import ManagerState
from jobpool.queue import cron, scripts
from jobpool.queue.app import App
from jobpool.queue.cleanup import Cleanup
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.failed import FailedList

MISDIRECTED = -1  # from promote.lua
SEARCH_SHARE, LONGEST_REST = 0.02, 300.0


def _in_office(manager_state: ManagerState) -> bool:
    return manager_state.current and not manager_state.leaving


def _rest(began: float, at_least: float) -> None:
    """So long that a search which finds nothing takes a small share of the time, at any size."""
    time.sleep(min(max((time.monotonic() - began) / SEARCH_SHARE, at_least), LONGEST_REST))


class Scheduler:
    def __init__(self, app: App) -> None:
        self.app, self.client = app, app.client()
        self._failed, self._cleanup = FailedList(self.client), Cleanup(self.client)
        self._cron: cron.Scheduler | None = None
        self._alarm = self.client.connection()
        self._listening_since: float | None = None

    def periodic_tasks(self) -> list[PeriodicTask]:
        periodic_tasks = [self.releasing_delayed_jobs, self.dropping_old_failures, self.sweeping]
        periodic_tasks.append(
            self.firing_cron_jobs
        )  # even without schedules: the last may have been removed
        return [as_store_trouble(task) for task in periodic_tasks]

    def releasing_delayed_jobs(self, context: Context) -> None:
        wait = self.client.run(scripts.PROMOTE)
        if wait == MISDIRECTED:
            self._failed.admit_misdirected()
        elif wait != 0:
            try:
                self._sleep_until_alarm(1.0 if wait is None else min(wait / 1e6, 1.0))
            except RedisUnavailable:  # also from a full Redis, which lets nobody block
                self._listening_since = None
                time.sleep(POLL)

    def firing_cron_jobs(self, context: Context) -> None:
        context.wait_for(
            lambda manager_state: (
                _in_office(manager_state) and not context.generation.behaviour.burst
            )
        )
        if self._cron is None:
            pool = f"{socket.gethostname()} {context.generation.board.run_dir.path}"
            self._cron = cron.Scheduler(self.client, self.app.schedules, digest(pool))
        wait, lapsed = self._cron.fire_due()
        for name in lapsed:
            log.warning("a tick of %s lapses, as its last run has not ended", name)
        time.sleep(min(wait, 5))

    def dropping_old_failures(self, context: Context) -> None:
        # Not before the takeover: a release that never serves must change nothing.
        context.wait_for(
            lambda manager_state: (
                _in_office(manager_state) and manager_state.config.settings.keep_failed
            )
        )
        age, began = context.manager_state.config.settings.keep_failed, time.monotonic()
        if age and not self._failed.expire(age):
            _rest(began, at_least=1)

    def sweeping(self, context: Context) -> None:
        context.wait_for(_in_office)
        began = time.monotonic()
        self._cleanup.forget_deleted_queues()
        self._cleanup.forget_schedules({schedule.key for schedule in self.app.schedules})
        if freed := self._cleanup.free_orphaned_ids():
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
