"""A worker process: it obeys the orders in its row, and gives its engine `engine.Worker`."""

import contextlib
import math
import mmap
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import psutil

from jobpool.config import Config, QueueList
from jobpool.pool import fork_safety, quarantine, stack_dump
from jobpool.pool.engine import Attempt, Dismissed, WorkerIdentity
from jobpool.pool.generation import Generation
from jobpool.pool.log import log, reopen_logs
from jobpool.pool.notes import Notes
from jobpool.pool.processes import (
    WAKE,
    group_members,
    handle_signals,
    leave,
    readable,
    set_title,
    wakeup_pipe,
)
from jobpool.pool.running_jobs import RunningJobs
from jobpool.pool.scoreboard import JOB, WORKER
from jobpool.pool.worker import job_process, subprocesses
from jobpool.pool.worker.dev import DevJobs
from jobpool.pool.worker.memory_limit import MemoryLimit, remove_outdated_note
from jobpool.pool.worker.slots import IDLE_TURN, SLOT_SEARCH, Slots
from jobpool.pool.worker_state import Activity, Row, State, Trouble
from jobpool.store import StoreUnavailable, StoreUnusable

T = TypeVar("T")


class _Woken(BaseException):
    """Ends a wait for a lock, from a signal handler."""


class WorkerProcess:
    """Implements `engine.Worker`, which describes the methods."""

    def __init__(self, generation: Generation, row: Row, config: Config) -> None:
        self.generation, self.row = generation, row
        self.pid, self.group = os.getpid(), row.text("group")
        self.record = WorkerIdentity(row, generation.board.run_dir)
        self.queue_list = QueueList.parse(self.group)
        self.queues = list(self.queue_list.patterns)
        self.settings, self.recover_after = config.group(self.group), config.settings.recover_after
        self.burst, self.is_ready = generation.behaviour.burst, False
        self.slots = Slots(generation.board.run_dir.slots(self.group))
        kind = DevJobs if generation.behaviour.dev else RunningJobs
        self.jobs = kind(
            row, generation.board.run_dir, self.settings.max_jobs, self.show, self._obey
        )
        if isinstance(self.jobs, DevJobs):
            sys.breakpointhook = self.jobs.breakpoint
        self._wakeups, self._activity = wakeup_pipe(), Activity.of(row)
        self._title, self._blocked = "", False
        self.notes = Notes(generation.board, row.generation)
        self.adopted: list[psutil.Process] = []
        self._memory: MemoryLimit | None = None
        self._on_stop: list[Callable[[], object]] = []
        self.may_fork = True
        if generation.spawner:
            self.forbid_forks()

    @property
    def cause(self) -> str:
        return self.row.text("cause")

    @cause.setter
    def cause(self, text: str) -> None:
        self.row.set_text("cause", text[-3000:])

    def report(self, trouble: Trouble, cause: str) -> None:
        """Tell the manager why this worker is not ready, or that it is."""
        self.cause, self.row.trouble = cause, trouble
        self.generation.to_manager.post()

    def show(self, doing: str) -> None:
        if doing != self._title:
            self._title = doing
            set_title("jobpool", self.generation.appname, doing)

    # Orders.

    @property
    def stopping(self) -> bool:
        return bool(self.row.stop or os.getppid() != self.generation.manager)

    @property
    def paused(self) -> bool:
        return bool(self.row.paused)

    def may_take(self) -> bool:
        row = self.row
        if not row.running:
            self._activity.waiting = 0  # a job's own process may have been killed in its wait
        if self.jobs.left <= 0:
            row.dismiss()
        elif self._memory:
            self._retire_if_over(self._memory)
        return not (row.paused or self.stopping)

    def is_leaving(self) -> bool:
        if os.getpid() != self.pid:
            return bool(self.row.stop)
        if self._memory:
            self._retire_if_over(self._memory)
        return self.stopping

    def _retire_if_over(self, memory: MemoryLimit) -> None:
        row = self.row
        if row.jobs and not row.stop and memory.exceeded():
            log.info("over max_memory with %d MiB, so making way", memory.used >> 20)
            memory.note_retirement(row.jobs)
            row.dismiss()

    def room(self) -> int:
        running = int(self.row.running)
        room = min(self.settings.concurrency, running + self.jobs.left) if self.may_take() else 0
        self._activity.room_at = self.row.jobs if room > running else 0
        self._activity.rounds += 1
        return room

    def on_stop(self, callback: Callable[[], object]) -> None:
        self._on_stop.append(callback)
        self._obey()

    def stop(self) -> None:
        self.row.dismiss()
        os.kill(os.getpid(), WAKE)

    def abort(self) -> None:
        self.row.abort_at = time.monotonic()
        os.kill(os.getpid(), WAKE)

    def take_signals(self) -> None:
        """Each signal becomes an order in the row, the same that the manager would write."""
        row = self.row

        def note_stop_signal() -> None:
            self.jobs.stop_signal_at = time.monotonic()

        def stop(within: float | None) -> None:
            note_stop_signal()
            row.dismiss(within)
            self._on_wake()

        def order(field: str, value: object) -> None:
            setattr(row, field, value)
            self._on_wake()

        allowance = self.generation.behaviour.term_allowance(row.shutdown_timeout)
        handle_signals(
            {
                WAKE: self._on_wake,
                signal.SIGINT: note_stop_signal,  # what it means is the manager's to say
                signal.SIGQUIT: lambda: stop(None),
                signal.SIGTERM: lambda: stop(allowance),
                signal.SIGUSR1: lambda: order("abort_at", time.monotonic()),
                signal.SIGUSR2: lambda: order("paused", True),
                signal.SIGCONT: lambda: order("paused", False),
                signal.SIGHUP: self._reopen_logs,
            }
        )

    def _on_wake(self) -> None:
        if os.getpid() == self.pid:
            # A job that so much as reads the run directory, as a backup would, drops these locks.
            with contextlib.suppress(OSError):  # it has even closed the descriptors
                self.generation.board.take(self.row, WORKER)
                if not self.slots.hold_on():
                    self.row.dismiss()
            if self.row.reopen_logs:
                self.row.reopen_logs = False
                self._reopen_logs()
        self._signal_job_process(WAKE)
        self._obey()

    def _obey(self) -> None:
        """Act on the row's orders. Signals only say that it is worth a look."""
        while self._on_stop and self.stopping:
            self._on_stop.pop(0)()
        if self._blocked:
            self._blocked = False
            raise _Woken
        self.jobs.interrupt_due()

    def _reopen_logs(self) -> None:
        reopen_logs()
        self._signal_job_process(signal.SIGHUP)

    def _signal_job_process(self, number: int) -> None:
        with contextlib.suppress(OSError):  # a job has closed the descriptors, and must not see it
            self.generation.board.signal(self.row, number, JOB)

    # Waiting.

    def connect(self, connect: Callable[[], T]) -> T:
        while not self.stopping:  # the manager bounds this by boot_timeout
            try:
                return connect()
            except StoreUnusable as error:
                self.report(Trouble.STORE_UNUSABLE, str(error))
                raise
            except StoreUnavailable as error:
                self.report(Trouble.STORE_UNAVAILABLE, str(error))
                self.wait(0.2)
        raise Dismissed

    def ready(self) -> None:
        row = self.row
        remove_outdated_note(self.settings.max_memory, self.group, self.notes)
        if self.settings.max_memory:
            self._memory = MemoryLimit(self.settings.max_memory, self.group, self.notes)
            row.over_memory = self._memory.unreachable
        row.state, row.ready_at, self.is_ready = State.STANDBY, time.monotonic(), True
        self.report(Trouble.NONE, "")
        while not row.go and not self.stopping:
            self.wait(1)
        self._take_slot()
        row.state = State.IDLE

    def proceed(self) -> bool:
        while not self.may_take() and not self.stopping:
            self.wait(1)
        return not self.stopping

    def wait(self, timeout: float, descriptors: Sequence[int] = ()) -> list[int]:
        self._show_waiting()
        # A closed pipe stays readable, and says nothing new to a worker that is stopping.
        manager = [] if self.row.stop else [self.generation.manager_pipe.descriptor]
        found = readable([self._wakeups, *manager, *descriptors], timeout)
        if self._wakeups in found:
            os.read(self._wakeups, 4096)
        if manager and manager[0] in found:
            self.row.dismiss()
        return [descriptor for descriptor in found if descriptor in descriptors]

    def idle_turn(self, timeout: float = 60) -> contextlib.AbstractContextManager[bool]:
        return self._in_turn(IDLE_TURN, timeout)

    def idle_turn_holder(self) -> int | None:
        return self.slots.locks.holder(IDLE_TURN)

    def until_stop_deadline(self) -> Iterator[None]:
        row, deadline = self.row, math.inf
        while time.monotonic() < deadline:
            yield
            if row.stop:
                deadline = row.stop_by or min(deadline, time.monotonic() + row.cleanup_timeout)

    def drained(self, asked_at: float) -> None:
        self.row.drained_at = asked_at

    def wake_housekeeper(self) -> None:
        self.generation.to_housekeeper.post()

    def quarantine(self) -> contextlib.AbstractContextManager[bool]:
        return quarantine.admit(self.generation.board.run_dir)

    def shared_memory(self, name: str, size: int) -> mmap.mmap:
        return self.generation.board.run_dir.map_shared(name, size)

    @contextlib.contextmanager
    def _in_turn(self, byte: int, timeout: float) -> Iterator[bool]:
        """Queue for one of the group's locks, and yield whether it is held."""
        locks = self.slots.locks
        try:
            if not (taken := locks.take(byte)):
                self._show_waiting()
                self.jobs.alarm_in(timeout)
                with contextlib.suppress(_Woken):
                    self._blocked = True
                    taken = not self.stopping and locks.take(byte, wait=True)
                    self._blocked = False
                self.jobs.alarm_in(0)
            yield taken
        finally:
            locks.release(byte)  # even if not `taken`: the signal may have come just after the lock

    def _take_slot(self) -> None:
        while not self.stopping:
            with self._in_turn(SLOT_SEARCH, 60) as first_in_line:
                began = time.monotonic()
                while first_in_line and not self.stopping:
                    if self.slots.try_take(self.row.ceiling, self.row.index):
                        return
                    # No call waits for any one of several locks. Only the first in line polls.
                    self.wait(0.002 if time.monotonic() - began < 1 else 0.015)
        raise Dismissed

    def _show_waiting(self) -> None:
        row = self.row
        if not self.jobs:
            if row.state in (State.IDLE, State.PAUSED):
                row.state = State.PAUSED if row.paused else State.IDLE
            self.show("Paused" if row.paused else f"Waiting for {self.group}")
            self.jobs.title_was_changed()

    # A process for each job.

    def forbid_forks(self) -> None:
        self.may_fork = False
        if self.settings.fork_per_job:
            self.settings = replace(self.settings, fork_per_job=None, max_jobs=1)
            self.jobs.max_jobs = 1

    def run_forked(self, attempt: Attempt, job: Callable[[], T]) -> T:
        def enter() -> None:
            self.enter_job_process()
            self.jobs.alarm_in(attempt.deadline and max(attempt.deadline - time.monotonic(), 1e-4))

        return job_process.run(self.jobs, attempt, enter, self.run_fork_hooks, job)

    def crash_backtrace(self) -> list[str]:
        path = self.generation.board.run_dir.stack(self.row.index)
        return stack_dump.take_backtrace(path, crashed=True)

    def enter_job_process(self) -> None:
        self.generation.board.take(self.row, JOB)  # it holds the row and the slot until it ends
        self.slots.join()
        if os.getppid() != self.pid:
            leave(1)  # the worker died before those locks were held, so its job may be back already
        self.take_signals()
        fork_safety.after_fork()

    def end_process_pools(self) -> None:
        subprocesses.end_process_pools()

    def adopt_group(self, group: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(group, 0)  # it is mostly empty, and a search is slow
            self.adopted = [*filter(psutil.Process.is_running, self.adopted), *group_members(group)]

    def run_fork_hooks(self) -> None:
        self.generation.application.run_hooks("after_fork", self)
        self.take_signals()  # again, whatever the hooks have done to them
