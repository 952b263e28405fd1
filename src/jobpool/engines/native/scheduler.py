"""The native queue's periodic tasks: other clients' jobs, cron, and cleaning up."""

import time
from collections.abc import Iterable

from jobpool.config import QueueList
from jobpool.engines.claiming.scheduler import SELDOM, Scheduler, rest
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.log import log
from jobpool.queue import delayed
from jobpool.queue.admin import Admin
from jobpool.queue.app import App
from jobpool.queue.batch_cleanup import BatchCleanup
from jobpool.queue.cleanup import Cleanup
from jobpool.queue.cron import Cron

FIRST_SCAN, SCAN_EVERY = 0.2, 2.0


class NativeScheduler(Scheduler):
    """Adds what only the native queue has."""

    def __init__(self, app: App, admin: Admin, context: Context) -> None:
        super().__init__(admin, context)
        self.app, self._cleanup = app, Cleanup(self.client)
        self._cron = Cron(self.client, app.schedules, context.pool_id)
        self._batches, self._scan_for = BatchCleanup(self.client), FIRST_SCAN

    def tasks(self) -> list[PeriodicTask]:
        return [
            *super().tasks(),
            PeriodicTask("releasing other clients' delayed jobs", self._release_foreign_jobs),
            PeriodicTask("firing cron jobs", self._fire_cron_jobs),  # or retiring the last
            PeriodicTask("finding queues for globs", self._find_queues),
            PeriodicTask("cleaning up", self._clean_up),
        ]

    def _release_foreign_jobs(self) -> None:
        self._foreign_due.wait()
        self._foreign_due.clear()
        began, groups = time.monotonic(), self.context.state.groups("native")
        lists = list(map(QueueList.parse, groups))
        delayed.promote_foreign(self.client, lambda queue: any(q.serves(queue) for q in lists))
        # Items that stay, because their scheduler is down, must not keep Redis busy.
        time.sleep(min(10 * (time.monotonic() - began), 5))

    def _fire_cron_jobs(self) -> None:
        self.context.wait_for(lambda state: state.serving and not self.context.burst)
        wait, skipped = self._cron.fire_due()
        for name in skipped:
            log.warning("a tick of %s is skipped, as its last run has not ended", name)
        time.sleep(min(wait, 5 if self.app.schedules else SELDOM))

    def _find_queues(self) -> None:
        self.context.wait_for(lambda state: _with_globs(state.groups("native")))
        list_unlisted_queues(self._admin, self.context.state.groups("native"), self._scan_for)
        self._scan_for = 0
        time.sleep(SCAN_EVERY)

    def _clean_up(self) -> None:
        self.context.wait_for(lambda state: state.serving)
        self._batches.run()
        began = time.monotonic()
        if freed := self._cleanup.end_orphans():
            log.warning("freed %d unique id(s) or record(s) whose jobs no longer exist", freed)
        else:
            rest(began, at_least=5)

    def forget(self) -> None:
        super().forget()
        self._cleanup.forget_deleted_queues()
        self._cleanup.forget_schedules({schedule.key for schedule in self.app.schedules})


def list_unlisted_queues(admin: Admin, groups: Iterable[str], seconds: float) -> None:
    """Let these groups' globs match the queues that a bare RPUSH has made."""
    if globs := _with_globs(groups):
        found = admin.scan_queues(seconds)
        admin.list_queues([name for name in found if any(each.serves(name) for each in globs)])


def _with_globs(groups: Iterable[str]) -> list[QueueList]:
    return [each for each in map(QueueList.parse, groups) if each.has_globs]
