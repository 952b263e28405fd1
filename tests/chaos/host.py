"""One pool, whose manager is started again when it ends, as an init system would do."""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil

from chaos.plan import GROUPS, RECOVER_AFTER, SHUTDOWN_TIMEOUT, FaultKind
from support import Site

CONFIG = {name: group.count for name, group in GROUPS.items()} | {
    "settings": {
        "app": ["chaos.app", "chaos.app:celery"],
        "run_dir": "run",
        "recover_after": RECOVER_AFTER,
        "shutdown_timeout": SHUTDOWN_TIMEOUT,
        "groups": {name: group.settings for name, group in GROUPS.items() if group.settings},
    }
}
PLANNED = re.compile(r"[\w.]*\b(PlannedError|Retry|JobTimeout(Exception)?|WorkerLost(Error)?)\b")
OUTAGE = re.compile(r"redis\.exceptions\.(Connection|Timeout|BusyLoading|OutOfMemory)Error")


class Host:
    def __init__(self, path, servers, env):
        self.name, self.site = path.name, Site(path, servers)
        self.site.config(json.dumps(CONFIG))
        folders = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        self.site.env |= env | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
        self.site.env.pop("PYTHONDONTWRITEBYTECODE", None)  # managers start hundreds of times
        self._process = None  # the one that was started: the manager, or after a swap its stand-in
        self._manager = None  # the current one's id
        self._due_status = None  # how the process should end, once a fault has doomed it
        self._stop = self._swap = None  # faults under way
        self._surprises = []

    @property
    def swapping(self):
        return self._swap is not None

    @property
    def spared(self):
        return self.swapping and self._swap[0].kind is FaultKind.SWAP

    @property
    def serving(self):
        undisturbed = self._due_status is None and not self.swapping
        return undisturbed and self._process and self.site.pid() == self._manager

    def is_whole(self):
        """It has its manager, housekeeper, control process and workers, and at most a stand-in."""
        workers = sum(group.count for group in GROUPS.values())
        return self.serving and len(self.site.processes()) == 3 + workers + self._has_stand_in

    def tend(self):
        self._follow_swap()
        if self._process and (status := self._process.poll()) is not None:
            if status != self._due_status:
                self._surprises.append(f"a manager of {self.name} ended with status {status}")
            if self._stop:
                self._stop.end()
            self._process = self._due_status = self._stop = None
        if not self._process:
            self._process = self.site.spawn("--pidfile", self.site.pidfile).process
            self._manager = self._process.pid

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):  # `tend` reports that
            os.kill(self._manager, number)

    def end_manager(self, fault, number):
        killed = 1 if self._has_stand_in else -signal.SIGKILL
        self._stop, self._due_status = fault, killed if number == signal.SIGKILL else 0
        self.signal(number)
        return fault

    def swap(self, fault):
        output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        self._swap = fault, self.site.spawn("swap", **output).process
        return fault

    def kill_everything(self):
        """Returns the ids. All are stopped first, lest one react to the death of another."""
        stopped = set()
        while found := set(self.site.processes()) - stopped:
            stopped |= found
            for process in found:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
        self._due_status = -signal.SIGKILL
        self._process.kill()  # first, for the kernel wakes stopped processes that become orphans
        self.site.close()
        return tuple(process.pid for process in stopped)

    def surprises(self):
        return [*self._surprises, *surprises_in(self.site.log())]

    @property
    def _has_stand_in(self):
        return self._manager != self._process.pid

    def _follow_swap(self):
        if self._swap and self._swap[1].poll() is not None:
            (fault, command), self._swap = self._swap, None
            errors = command.communicate()[1]
            if command.returncode:
                fault.refusal = errors or f"status {command.returncode}"
            else:
                self._manager = self.site.pid()
            fault.end()


def surprises_in(log):
    """Yields the tracebacks that nobody planned, and word of ids that outlived their jobs."""
    for message in log.splitlines():
        if "Traceback" in message:
            error = message.removesuffix(r"\n").rpartition(r"\n")[2]  # the log escapes line ends
            by_rq = "site-packages/rq/" in message  # which logs a traceback for a failed request
            if not (PLANNED.match(error) or (by_rq and OUTAGE.match(error))):
                yield f"a traceback: {error}"
        elif re.search(r"freed \d+ unique id", message):
            yield message
