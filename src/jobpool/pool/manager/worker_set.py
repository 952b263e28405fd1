"""Keeping a set of workers at their counts, and judging whether they have started."""

import contextlib
import math
import os
import signal
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from jobpool.config import Config
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager.reconcile import FROM_OUTSIDE, Member, backoff, reconcile
from jobpool.pool.manager.workers import Workers
from jobpool.pool.worker_state import Row, Trouble

PROVEN_AFTER = 1.0  # a worker that ends by itself sooner, with no job begun, failed to boot
LONGEST_FORKING = 0.025
TRIES_FOR_A_WAITING_CALLER = 3


@dataclass(frozen=True)
class BootFailure:
    """A group's run of failures to get a worker going."""

    failures: int
    cause: str
    of_store: bool
    at: float


class WorkerSet:
    """The workers forked under one reading of the config, kept at their counts."""

    def __init__(self, workers: Workers, config: Config, *, released: bool) -> None:
        self.workers, self.config = workers, config
        self.released = released  # whether its workers may take slots
        self.rows: dict[int, Row] = {}
        self.boot_failures: dict[str, BootFailure] = {}
        self.wanted: Mapping[str, int] = {}
        self._hung: set[int] = set()
        self._said: set[str] = set()

    def reconcile(self, wanted: Mapping[str, int], *, paused: bool) -> float:
        """Forks for a moment at most, so that signals do not wait. Returns when to call again."""
        self.wanted = wanted
        began = now = time.monotonic()
        staying = self.staying()
        again = min((self._watch(row, now) for row in staying), default=math.inf)
        plan = reconcile(wanted, (Member(r.pid, r.text("group"), r.state) for r in staying))
        for pid in plan.surplus:
            self._dismiss(self.rows[pid])
        for group in Counter(plan.missing).elements():
            failure = self.boot_failures.get(group)
            due = failure.at + backoff(failure.failures) if failure else 0
            due = max(due, self.workers.next_fork)
            if due <= now:
                self._spawn(group, paused)
                if (now := time.monotonic()) > began + LONGEST_FORKING:
                    return now
            again = min(again, due)
        return again

    def staying(self) -> list[Row]:
        return [row for row in self.rows.values() if not row.stop]

    def ready_counts(self) -> Counter[str]:
        return Counter(row.text("group") for row in self.staying() if row.ready_at)

    def lacking(self) -> list[str]:
        ready = self.ready_counts()
        return [group for group, count in self.wanted.items() if ready[group] < count]

    def store_trouble(self) -> str | None:
        waiting = (row for row in self.staying() if row.trouble == Trouble.STORE_UNAVAILABLE)
        return next((row.text("cause") for row in waiting), None)

    def is_ready(self, excused: Collection[str] = ()) -> bool:
        """Whether all workers are ready. Raises Refused once a group has failed to start."""
        for group in self.boot_failures:
            if group not in excused:
                raise self._refusal(group)
        return all(group in excused for group in self.lacking())

    def is_ready_enough(self, *, caller_waits: bool) -> bool:
        """As `is_ready`, for a first start: groups that work go ahead without those that do not."""
        failures, lacking = self.boot_failures, self.lacking()
        for group, failure in failures.items():
            if failure.of_store:
                raise self._refusal(group)
        if not lacking or any(group not in failures for group in lacking):
            return not lacking
        if self.ready_counts():
            return True
        least_tried = min(lacking, key=lambda group: failures[group].failures)
        if caller_waits and failures[least_tried].failures >= TRIES_FOR_A_WAITING_CALLER:
            raise self._refusal(least_tried)
        return False

    def release(self) -> None:
        self.released = True
        for row in self.rows.values():
            row.go = True
            self.workers.board.wake(row)

    def dismiss(self) -> None:
        for row in self.rows.values():
            self._dismiss(row)

    def on_exit(self, row: Row) -> None:
        """Take note of a worker that has ended."""
        if self.rows.pop(row.pid, None) is None:
            return
        group, cause, hung = row.text("group"), row.text("cause"), row.pid in self._hung
        self._hung.discard(row.pid)
        brief = time.monotonic() - row.ready_at < PROVEN_AFTER and not row.jobs
        if hung:
            limit = self.config.settings.boot_timeout
            cause = f"not ready within boot_timeout ({limit:g} s). {cause}"
            self._note_boot_failure(group, cause, of_store=row.trouble == Trouble.STORE_UNAVAILABLE)
        elif not row.stop and (not row.ready_at or (brief and row.status not in FROM_OUTSIDE)):
            if (
                not cause or row.trouble == Trouble.STORE_UNAVAILABLE
            ):  # waiting is not what ended it
                cause = f"the worker {row.how_it_died}"
            self._note_boot_failure(group, cause, of_store=row.trouble == Trouble.STORE_UNUSABLE)
        elif row.status or not row.stop:
            doing = f" in {row.text('job')}" if row.running else ""
            log.warning("worker %d of %s %s%s. %s", row.pid, group, row.how_it_died, doing, cause)

    def _spawn(self, group: str, paused: bool) -> None:
        orders = {"go": self.released, "paused": paused, "ceiling": self.wanted[group]}
        try:
            row = self.workers.spawn(group, self.config, **orders)
        except OSError as error:
            self._note_boot_failure(group, f"cannot fork: {error}")
        else:
            self.rows[row.pid] = row

    def _watch(self, row: Row, now: float) -> float:
        group = row.text("group")
        row.ceiling = self.wanted.get(group, 0)
        if row.trouble == Trouble.STORE_UNAVAILABLE:
            self._say_once("store", f"workers are waiting for their store: {row.text('cause')}")
        if row.over_memory:
            advice = "is over max_memory before any job; raise it. It now limits their growth"
            self._say_once(f"memory {group}", f"a fresh worker of {group} {advice}")
        if not row.ready_at:
            deadline = float(row.born + self.config.settings.boot_timeout)
            if deadline > now:
                return deadline
            self._hung.add(row.pid)
            with contextlib.suppress(ProcessLookupError):
                os.kill(row.pid, signal.SIGKILL)
        elif (
            group in self.boot_failures
            and self.boot_failures[group].at < row.ready_at < now - PROVEN_AFTER
        ):
            del self.boot_failures[group]
        return math.inf

    def _dismiss(self, row: Row) -> None:
        row.dismiss()
        if not row.ready_at:  # read after the order: one that gets ready now will take no job
            row.dismiss(0)
        self.workers.board.wake(row)

    def _note_boot_failure(self, group: str, cause: str, *, of_store: bool = False) -> None:
        last = self.boot_failures.get(group)
        failures = last.failures + 1 if last else 1
        self.boot_failures[group] = BootFailure(failures, cause.strip(), of_store, time.monotonic())
        delay = backoff(failures)
        log.error("a worker of %s did not start; next try in %g s: %s", group, delay, cause.strip())

    def _refusal(self, group: str) -> Refused:
        return Refused(f"the workers of {group} do not start: {self.boot_failures[group].cause}")

    def _say_once(self, topic: str, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            log.warning("%s", message)
