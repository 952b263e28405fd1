"""What the housekeeper does because time has passed: delayed jobs are due, failures are old."""

import threading
import time

from jobpool.engines.idle import LONG_PEEK, POLL, Peeks
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.processes import readable
from jobpool.queue import delayed
from jobpool.queue.admin import Admin
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.listed import forget_old_arrivals

SEARCH_SHARE, LONGEST_REST = 0.02, 300.0
SELDOM = 60.0


class Scheduler:
    """The periodic tasks of one namespace. Any number of pools may run them side by side."""

    def __init__(self, admin: Admin, context: Context) -> None:
        self._admin, self.context, self.client = admin, context, admin.client
        self._wakeup = Peeks(self.client.connection, LONG_PEEK)
        self._foreign_due = threading.Event()

    def tasks(self) -> list[PeriodicTask]:
        return [
            PeriodicTask("releasing delayed jobs", self._release_delayed_jobs),
            PeriodicTask("dropping old failures", self._drop_old_failures),
            PeriodicTask("forgetting what is gone", self._forget_now_and_then),
        ]

    def _release_delayed_jobs(self) -> None:
        wait, foreign_due = delayed.promote(self.client)
        if foreign_due:
            self._foreign_due.set()
        if wait != 0:
            self._sleep(1.0 if wait is None else min(wait, 1.0))

    def _sleep(self, seconds: float) -> None:
        """Until an earlier job is delayed. Redis would time it only to a tenth of a second."""
        state = self.context.state
        if not (state.current or state.first_start):  # a swap is short of connections as it is
            self.context.wait_for(lambda latest: latest.current, seconds)
            return
        try:
            self._wakeup.watch([self.client.keys.scheduler_wakeup])
            self._wakeup.start()
            peeks = self._wakeup.under_way()  # none on a full Redis, which lets nobody block
            for descriptor in readable(peeks, seconds if peeks else min(seconds, POLL)):
                self._wakeup.finish(peeks[descriptor])
        except RedisUnavailable:
            self._wakeup.watch([])
            time.sleep(POLL)

    def forget(self) -> None:
        """Remove what only takes up room."""
        forget_old_arrivals(self.client)

    def _forget_now_and_then(self) -> None:
        self.context.wait_for(lambda state: state.serving)
        self.forget()
        time.sleep(SELDOM)

    def _drop_old_failures(self) -> None:
        self.context.wait_for(lambda state: state.serving and state.config.settings.keep_failed)
        age, began = self.context.state.config.settings.keep_failed, time.monotonic()
        if age and not self._admin.failed.expire(age):
            rest(began, at_least=1)


def rest(began: float, at_least: float) -> None:
    """So long that a search which finds nothing takes a small share of the time, at any size."""
    time.sleep(min(max((time.monotonic() - began) / SEARCH_SHARE, at_least), LONGEST_REST))
