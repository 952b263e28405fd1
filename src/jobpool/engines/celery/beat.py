"""The beat process. Each pool has one, and the one that holds the lease runs the app's schedule.

Celery's scheduler decides what is due and makes the messages. They reach their queues in one script
with the record of their tick, and only under the lease, so no death or stall repeats or drops one.
"""

import contextlib
import copy
import faulthandler
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, TypeVar

from celery import Celery, signals
from celery.beat import Scheduler, Service

from jobpool.engines.celery import schedulers
from jobpool.engines.celery.outbox import Outbox
from jobpool.pool.engine import Context, Sidecar
from jobpool.pool.log import Outage, log
from jobpool.pool.processes import leave
from jobpool.queue.beat import LastRun, Lease, LeaseLost, Push, Request, withdraw_schedule
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable

T = TypeVar("T")

POLL = 0.25  # for the lease, and during an outage
RENEW_EVERY = 1.0
PUBLISH_EVERY = 10.0  # and a second after a tick, at the latest
SHORTEST_HANG = 60.0


class Beat:
    """Waits for the lease, and then ticks until the pool leaves."""

    def __init__(self, app: Celery, scheduler: type, client: Client, sidecar: Sidecar) -> None:
        self._app, self._scheduler_class, self._sidecar = app, scheduler, sidecar
        self._lease = Lease(client, schedulers.name_of(app), str(sidecar.generation))
        self._outbox, self._outage = Outbox(app), Outage("beat")
        self._runs: dict[str, LastRun] = {}  # as Redis has them
        self._inherited: dict[str, LastRun] = {}  # from earlier leaders, until each is next due
        self._renew_at = self._publish_at = 0.0

    def run(self) -> None:
        self._sidecar.ready()
        while not self._sidecar.state.leaving:
            if self._sidecar.state.serving and self._insist(self._lease.try_take, self._timeout):
                log.info("this pool runs Celery's beat from now on")
                try:
                    self._lead()
                finally:  # after an error too, which another pool's release may not have
                    with contextlib.suppress(RedisUnavailable, LeaseLost):
                        self._lease.release()
                return
            self._sidecar.wait(POLL)

    @property
    def _timeout(self) -> float:
        return self._sidecar.state.config.settings.recover_after

    def _lead(self) -> None:
        scheduler = self._start_scheduler()
        tick_at = 0.0
        while self._sidecar.state.serving:
            if time.monotonic() >= self._renew_at:
                self._renew(scheduler)
            if time.monotonic() >= tick_at:
                tick_at = (scheduler.tick() or 0) + time.monotonic()
                if scheduler.should_sync():
                    scheduler._do_sync()
            if time.monotonic() >= self._publish_at:
                self._publish(scheduler)
            self._sidecar.wait(min(tick_at, self._renew_at) - time.monotonic())
        scheduler.close()

    def _start_scheduler(self) -> Scheduler:
        self._runs = self._insist(self._lease.last_runs)
        leading = schedulers.leading(self._scheduler_class, self._send_tick)
        service = Service(self._app, scheduler_cls=leading)
        scheduler = service.scheduler
        signals.beat_init.send(sender=service)
        if schedulers.keeps_own_state(self._scheduler_class):
            self._inherited = dict(self._runs)
        else:
            schedulers.restore(scheduler, self._runs)
        return scheduler

    def _send_tick(self, entry: Any, run: LastRun, send: Callable[[Any], Any]) -> Any:
        """`send` publishes the entry's task through the producer that it is given."""
        inherited = self._inherited.pop(entry.name, None)
        if inherited and schedulers.has_sent(entry, inherited):
            return None  # and died before its scheduler could store that
        result, pushes = self._insist(self._outbox.collect, send)
        self._insist(self._lease.send_tick, entry.name, run, pushes)
        self._runs[entry.name] = run
        self._publish_at = min(self._publish_at, time.monotonic() + 1)
        return result

    def _renew(self, scheduler: Scheduler) -> None:
        while request := self._insist(self._lease.renew):
            self._answer(request, scheduler)
        self._renew_at = time.monotonic() + min(RENEW_EVERY, self._timeout / 4)

    def _answer(self, request: Request, scheduler: Scheduler) -> None:
        pushes: list[Push] = []
        try:
            entry = copy.copy(scheduler.schedule[request.name])
            entry.options = entry.options | {"task_id": request.task_id}
            _, pushes = self._insist(self._outbox.collect, partial(scheduler.publish_entry, entry))
        except Exception:
            log.exception("beat cannot send %s, as it was asked to", request.name)
        self._insist(self._lease.answer, request, pushes)

    def _publish(self, scheduler: Scheduler) -> None:
        """Show the schedule, and store the last runs again in case Redis has lost them."""
        self._publish_at = time.monotonic() + PUBLISH_EVERY
        entries = scheduler.schedule
        if not schedulers.keeps_own_state(self._scheduler_class):
            self._runs |= {name: schedulers.last_run(entry) for name, entry in entries.items()}
            self._insist(self._lease.save, self._runs)
        gone = self._runs.keys() - entries.keys()
        self._insist(self._lease.forget, gone)
        self._runs = {name: run for name, run in self._runs.items() if name not in gone}
        self._insist(self._lease.publish, schedulers.describe(scheduler))

    def _insist(self, call: Callable[..., T], *arguments: Any) -> T:
        """Call it until Redis answers."""
        while True:
            # If the app's code hangs and no other pool takes over, a new process has to.
            faulthandler.dump_traceback_later(
                max(2 * self._timeout, SHORTEST_HANG), file=2, exit=True
            )
            try:
                result = call(*arguments)
            except LeaseLost:
                log.warning("another pool has taken over Celery's beat, as this one had stalled")
                _abandon()
            except RedisUnavailable as error:
                self._outage.began(error)
                self._publish_at = 0
                if self._sidecar.state.leaving:
                    _abandon()
                self._sidecar.wait(POLL)
            else:
                self._outage.ended()
                return result


def withdraw_if_unled(app: Celery, client: Client, context: Context) -> None:
    """A periodic task for a pool without beat, whose last release may have had a schedule."""
    context.wait_for(lambda state: state.serving)
    withdraw_schedule(client, schedulers.name_of(app))
    time.sleep(PUBLISH_EVERY)


def _abandon() -> NoReturn:
    """End without closing the scheduler, which would store a tick that has not been sent."""
    leave(0)
