"""A contender's running workers."""

import fcntl
import os
import signal
import subprocess
import time
from typing import Self

from bench import ledger
from bench.contenders import Contender
from bench.processes import holds_within, is_alive, kill_descendants, wait_until


class Pool:
    """Entering starts the workers and returns when each is inside a job, until `release`.

    The jobs that hold them are queued on construction, so a backlog can go in behind.
    `app` is "" for a small app, "heavy", or "frozen" for a heavy one that calls `gc.freeze`.
    """

    def __init__(self, contender: Contender, workers: int, app: str = "") -> None:
        self.contender = contender
        self.workers = workers
        self.app = app
        self.processes: list[subprocess.Popen[bytes]] = []
        self._gate = ledger.GATE.open("w")
        fcntl.flock(self._gate, fcntl.LOCK_EX)
        self._holds = ledger.issue(workers * contender.prefetch)
        contender.send_bulk("hold", [(number, bool(app)) for number in self._holds])

    def __enter__(self) -> Self:
        began = time.monotonic()
        self.start()
        wait_until("every worker has a job", self._all_held)
        first_jobs = self._first_jobs()
        self.first_workers = list(first_jobs)
        self.start_seconds = max(first_jobs.values()) - began
        return self

    def __exit__(self, *_: object) -> None:
        kill_descendants()

    def release(self) -> None:
        """Let the workers go on; those of a heavy app first run a full collection."""
        self._gate.close()
        wait_until("the workers are free", lambda: ledger.all_done(self._holds))

    def spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        environment = os.environ | {"BENCH_APP": self.app}
        return subprocess.Popen(command, env=environment, start_new_session=True)

    def start(self) -> None:
        self.processes = [self.spawn(command) for command in self.contender.commands(self.workers)]

    def signal(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def restart(self) -> None:
        """As an init system does: TERM, a grace period, KILL, start.

        The grace is short, in the contender's favour, as RQ at times takes a minute to exit.
        """
        self.signal(signal.SIGTERM)
        holds_within(2, lambda: not any(is_alive(process.pid) for process in self.processes))
        kill_descendants()
        self.start()

    def is_replaced(self) -> bool:
        return not any(map(is_alive, self.first_workers))

    def _first_jobs(self) -> dict[int, float]:
        """When each worker, by process id, began its first job."""
        taken = [(ledger.started[n], ledger.pid[n]) for n in self._holds if ledger.pid[n]]
        return {pid: start for start, pid in sorted(taken, reverse=True)}

    def _all_held(self) -> bool:
        for process in self.processes:
            if process.poll() is not None:
                raise subprocess.CalledProcessError(process.returncode, process.args)
        pids = set(ledger.pid[self._holds.start : self._holds.stop]) - {0}
        return len(pids) >= self.workers
