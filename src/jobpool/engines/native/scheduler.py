"""What the housekeeper does because time has passed: delayed jobs, cron, and cleaning up."""

import threading
import time
from collections.abc import Iterable

from jobpool.config import QueueList
from jobpool.engines.idle import POLL, Peeks
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.log import log
from jobpool.pool.processes import readable
from jobpool.queue import delayed
from jobpool.queue.admin import Admin
from jobpool.queue.app import App
from jobpool.queue.cleanup import Cleanup
from jobpool.queue.cron import Cron
from jobpool.queue.errors import RedisUnavailable

SEARCH_SHARE, LONGEST_REST = 0.02, 300.0
FIRST_SCAN, SCAN_EVERY = 0.2, 2.0


class Scheduler:
    """The native queue's periodic tasks. Any number of pools may run them side by side."""

    def __init__(self, app: App, admin: Admin, context: Context) -> None:
        self.app, self.context, self.client = app, context, app.client()
        self._admin, self._cleanup = admin, Cleanup(self.client)
        self._cron = Cron(self.client, app.schedules, context.pool_id)
        self._wakeup, self._scan_for = Peeks(self.client.connection), FIRST_SCAN
        self._foreign_due = threading.Event()

    def tasks(self) -> list[PeriodicTask]:
        return [
            PeriodicTask("releasing delayed jobs", self._release_delayed_jobs),
            PeriodicTask("releasing other clients' delayed jobs", self._release_foreign_jobs),
            PeriodicTask("firing cron jobs", self._fire_cron_jobs),  # or retiring the last
            PeriodicTask("dropping old failures", self._drop_old_failures),
            PeriodicTask("finding queues for globs", self._find_queues),
            PeriodicTask("cleaning up", self._clean_up),
        ]

    def _release_delayed_jobs(self) -> None:
        wait, foreign_due = delayed.promote(self.client)
        if foreign_due:
            self._foreign_due.set()
        if wait != 0:
            self._sleep(1.0 if wait is None else min(wait, 1.0))

    def _release_foreign_jobs(self) -> None:
        self._foreign_due.wait()
        self._foreign_due.clear()
        began, groups = time.monotonic(), self.context.state.groups("native")
        lists = list(map(QueueList.parse, groups))
        delayed.promote_foreign(self.client, lambda queue: any(q.serves(queue) for q in lists))
        # Items that stay, because their scheduler is down, must not keep Redis busy.
        time.sleep(min(10 * (time.monotonic() - began), 5))

    def _sleep(self, seconds: float) -> None:
        """Until an earlier job is delayed. Redis would time it only to a tenth of a second."""
        try:
            self._wakeup.watch([self.client.keys.scheduler_wakeup])
            self._wakeup.start()
            peeks = self._wakeup.under_way()  # none on a full Redis, which lets nobody block
            for descriptor in readable(peeks, seconds if peeks else min(seconds, POLL)):
                self._wakeup.finish(peeks[descriptor])
        except RedisUnavailable:
            self._wakeup.watch([])
            time.sleep(POLL)

    def _fire_cron_jobs(self) -> None:
        self.context.wait_for(lambda state: state.serving and not self.context.burst)
        wait, skipped = self._cron.fire_due()
        for name in skipped:
            log.warning("a tick of %s is skipped, as its last run has not ended", name)
        time.sleep(min(wait, 5))

    def _drop_old_failures(self) -> None:
        self.context.wait_for(lambda state: state.serving and state.config.settings.keep_failed)
        age, began = self.context.state.config.settings.keep_failed, time.monotonic()
        if age and not self._admin.failed.expire(age):
            _rest(began, at_least=1)

    def _find_queues(self) -> None:
        self.context.wait_for(lambda state: _with_globs(state.groups("native")))
        list_unlisted_queues(self._admin, self.context.state.groups("native"), self._scan_for)
        self._scan_for = 0
        time.sleep(SCAN_EVERY)

    def _clean_up(self) -> None:
        self.context.wait_for(lambda state: state.serving)
        began = time.monotonic()
        self._cleanup.forget_deleted_queues()
        self._cleanup.forget_schedules({schedule.key for schedule in self.app.schedules})
        if freed := self._cleanup.end_orphans():
            log.warning("freed %d unique id(s) or record(s) whose jobs no longer exist", freed)
        else:
            _rest(began, at_least=5)


def list_unlisted_queues(admin: Admin, groups: Iterable[str], seconds: float) -> None:
    """Let these groups' globs match the queues that a bare RPUSH has made."""
    if globs := _with_globs(groups):
        found = admin.scan_queues(seconds)
        admin.list_queues([name for name in found if any(each.serves(name) for each in globs)])


def _with_globs(groups: Iterable[str]) -> list[QueueList]:
    return [each for each in map(QueueList.parse, groups) if each.has_globs]


def _rest(began: float, at_least: float) -> None:
    """So long that a search which finds nothing takes a small share of the time, at any size."""
    time.sleep(min(max((time.monotonic() - began) / SEARCH_SHARE, at_least), LONGEST_REST))
