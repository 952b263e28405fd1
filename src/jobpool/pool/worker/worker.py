"""The worker as its engine and the app's hooks see it."""

import os
import select
import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from jobpool.config import Config, QueueList
from jobpool.pool import output
from jobpool.pool.activity import Activity
from jobpool.pool.engine import StoreUnavailable, StoreUnusable
from jobpool.pool.generation import Generation
from jobpool.pool.log import log
from jobpool.pool.processes import set_title, wakeup_pipe
from jobpool.pool.worker.memory import MemoryLimit
from jobpool.pool.worker.result_waits import ResultWaits
from jobpool.pool.worker.running_jobs import RunningJobs
from jobpool.pool.worker.slots import SLOT_SEARCH, Slots
from jobpool.pool.worker_state import Row, State, Trouble

T = TypeVar("T")


class Dismissed(BaseException):
    """The worker was told to leave before it had begun."""


class _Woken(BaseException):
    pass


class Worker:
    def __init__(self, generation: Generation, row: Row, config: Config) -> None:
        self.pid = os.getpid()
        self.group = row.text("group")
        self.queue_list = QueueList.parse(self.group)
        self.settings = config.group(self.group)
        self.recover_after = config.settings.recover_after
        self.burst = generation.behaviour.burst
        self.generation, self.row = generation, row
        self.slots = Slots(generation.board.run_dir.slots(self.group))
        self.running_jobs = RunningJobs(row, self.show, self.check_orders)
        self.wakeups = wakeup_pipe()
        self._title = ""
        self._blocked = False
        self._memory: MemoryLimit | None = None
        self._on_stop: list[Callable[[], object]] = []
        self._activity = Activity.of(row)
        self.result_waits = ResultWaits(self._activity)
        output.stdout.may_wait = True  # a slow log slows the jobs, and loses no line
        generation.application.connect_worker(self)

    @property
    def queues(self) -> list[str]:
        """The group's queues in order, with globs as written."""
        return list(self.queue_list.patterns)

    @property
    def stopping(self) -> bool:
        """Whether to take no further job. An orphan takes none."""
        return bool(self.row.stop or os.getppid() != self.generation.manager)

    @property
    def paused(self) -> bool:
        return bool(self.row.paused)

    @property
    def jobs_left(self) -> int:
        """Until `max_jobs`."""
        return int((self.settings.max_jobs or sys.maxsize) - self.row.jobs)

    def room(self) -> int:
        """How many jobs it may have running at once, as things stand."""
        running = int(self.row.running)
        room = min(self.settings.concurrency, running + self.jobs_left) if self.may_take() else 0
        self._activity.room_at = self.row.jobs if room > running else 0
        self._activity.rounds += 1
        return room

    def reach(self, connect: Callable[[], T]) -> T:
        """Call `connect` until it no longer raises StoreUnavailable. The manager bounds the wait."""
        while not self.stopping:
            try:
                return connect()
            except StoreUnusable:
                raise
            except StoreUnavailable as error:
                self.report(Trouble.STORE_UNAVAILABLE, str(error))
                self.wait(0.2)
        raise Dismissed

    def ready(self) -> None:
        """Say that the store is in reach. Returns once this worker has one of its group's slots."""
        row = self.row
        if self.settings.max_memory:
            self._memory = MemoryLimit(self.settings.max_memory)
            row.overweight = self._memory.unreachable
        row.state, row.ready_at = State.STANDBY, time.monotonic()
        self.report(Trouble.NONE, "")
        while not row.go and not self.stopping:
            self.wait(1)
        self._take_slot()
        row.state = State.IDLE

    def proceed(self) -> bool:
        """Between jobs: waits out a pause, then says whether to take another."""
        while not self.may_take() and not self.stopping:
            self.row.state = State.PAUSED
            self.wait(1)
            self.row.state = State.IDLE
        return not self.stopping

    def may_take(self) -> bool:
        """As `proceed`, without waiting."""
        row = self.row
        if not row.running:
            self._activity.waiting = 0  # a job's own process may have been killed in its wait
        if self.jobs_left <= 0:
            row.dismiss()
        elif self._memory and row.jobs and not row.stop and self._memory.exceeded():
            log.info("over max_memory with %d MiB, so making way", self._memory.used >> 20)
            row.dismiss()
        return not (row.paused or self.stopping)

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Have `callback` called once, from a signal handler, when this worker is asked to stop."""
        self._on_stop.append(callback)
        self.check_orders()

    def drained(self, asked_at: float) -> None:
        """For `--burst`: a look at the queues that began at this monotonic time found nothing."""
        self.row.drained_at = asked_at

    def wait(self, timeout: float, descriptors: Sequence[int] = ()) -> list[int]:
        """Sleep until there is an order, or something to read. Returns the readable descriptors."""
        self._show_waiting()
        poller = select.poll()
        # A cut lifeline stays readable, and says nothing new to a worker that is stopping.
        manager_pipe = () if self.row.stop else (self.generation.manager_pipe.descriptor,)
        for descriptor in (self.wakeups, *manager_pipe, *descriptors):
            poller.register(descriptor, select.POLLIN)
        readable = []
        for descriptor, _ in poller.poll(timeout * 1000):
            if descriptor == self.wakeups:
                os.read(descriptor, 4096)
            elif descriptor in manager_pipe:
                self.row.dismiss()
            else:
                readable.append(descriptor)
        return readable

    def await_lock(self, byte: int, longest: float = 60) -> bool:
        """Queue for one of the group's locks. An order ends the wait early."""
        locks = self.slots.locks
        if locks.take(byte):
            return True
        self._show_waiting()
        self.running_jobs.alarm_in(longest)
        try:
            self._blocked = True
            taken = not self.stopping and locks.take(byte, wait=True)
            self._blocked = False
        except _Woken:
            locks.release(byte)  # in case the signal came just after the lock
            taken = False
        self.running_jobs.alarm_in(0)
        return taken

    def check_orders(self) -> None:
        """Act on the row's orders. Signals only say that it is worth a look."""
        while self._on_stop and self.stopping:
            self._on_stop.pop(0)()
        if self._blocked:
            self._blocked = False
            raise _Woken
        self.running_jobs.interrupt_due()

    def held_up(self, cause: object | None) -> None:
        """Say why this worker cannot go on, such as a refused command; None once it can again.

        `status` and `health` give the cause if jobs stall meanwhile.
        """
        self.row.set_text("cause", "" if cause is None else str(cause))

    def report(self, trouble: Trouble, cause: str) -> None:
        self.row.set_text("cause", cause[-3000:])
        self.row.trouble = trouble
        self.generation.to_manager.post()

    def show(self, doing: str) -> None:
        if doing != self._title:
            self._title = doing
            set_title("jobpool", self.generation.appname, doing)

    def _show_waiting(self) -> None:
        if not self.running_jobs:
            self.show("Paused" if self.row.paused else f"Waiting for {self.group}")
            self.running_jobs.title_was_changed()

    def _take_slot(self) -> None:
        while not self.stopping:
            if self.await_lock(SLOT_SEARCH):
                began = time.monotonic()
                while not self.stopping:
                    if self.slots.try_take(self.row.ceiling, self.row.index):
                        self.slots.locks.release(SLOT_SEARCH)
                        return
                    # No call waits for any one of several locks. Only the first in line polls.
                    self.wait(0.002 if time.monotonic() - began < 1 else 0.015)
                self.slots.locks.release(SLOT_SEARCH)
        raise Dismissed
