"""The process of the next manager, which a manager starts as it was started itself."""

import contextlib
import json
import math
import os
import socket
import subprocess
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import msgspec
import psutil

from jobpool.daemon.detach import Caller, CrashOutput
from jobpool.daemon.pid_proxy_channel import ProxyChannel
from jobpool.daemon.release import Invocation
from jobpool.daemon.takeover import Takeover
from jobpool.pool.control import Refused
from jobpool.pool.run_dir import RunDir

VARIABLE = "_JOBPOOL_SUCCESSOR"
LEEWAY = 2.0  # one that waits its turn gives up by itself after boot_timeout, and says why


@dataclass(frozen=True)
class Inheritance:
    """What a successor is started with. The numbers are descriptors.

    Add no field: release 0.1.0 fails on one that it does not know.
    """

    path: str  # of the run directory
    lineage_name: str
    under_pid_1: bool
    channel: int | None
    connection: int  # on which `jobpool swap` waits for the outcome
    stderr: int  # the real one; until the successor gets this far, its own is its CrashOutput

    @classmethod
    def accept(cls) -> Self | None:
        if not (text := os.environ.pop(VARIABLE, None)):
            return None
        inheritance = msgspec.convert(json.loads(text), cls)
        for descriptor in inheritance.descriptors():
            os.set_inheritable(descriptor, False)
        return inheritance

    def descriptors(self) -> list[int]:
        return [number for number in (self.channel, self.connection, self.stderr) if number]

    def run_dir(self) -> RunDir:
        return RunDir(Path(self.path))

    def proxy_channel(self) -> ProxyChannel:
        channel = socket.socket(fileno=self.channel) if self.channel else None
        return ProxyChannel(
            self.lineage_name, channel, under_pid_1=self.under_pid_1, inherited=True
        )

    def caller(self) -> Caller:
        crash_output = CrashOutput(os.dup(2))
        os.dup2(self.stderr, 2)
        os.close(self.stderr)
        if sys.stderr is sys.__stderr__:  # which believes for good that it can seek
            sys.stderr = open(2, "w", closefd=False)  # noqa: SIM115
        if said_so_far := crash_output.read():
            os.write(2, said_so_far)
        os.set_blocking(self.connection, True)
        return Caller(socket.socket(fileno=self.connection), crash_output)


@dataclass
class _Successor:
    """A process that was started to take over."""

    process: psutil.Process
    caller: Caller
    deadline: float


class Successors:
    """Starts successors, and answers `jobpool swap` for any that dies or hangs too early to."""

    def __init__(self, invocation: Invocation, takeover: Takeover, proxy: ProxyChannel) -> None:
        self._invocation, self._takeover, self._proxy = invocation, takeover, proxy
        self._started: dict[int, _Successor] = {}

    def start(self, connection: socket.socket, boot_timeout: float) -> None:
        caller = Caller(connection, CrashOutput.create(self._takeover.run_dir.path))
        try:
            pid = self._spawn(caller)
        except OSError as error:
            caller.crash_output.close()
            raise Refused(f"the new release cannot be started: {error}") from None
        deadline = time.monotonic() + boot_timeout + LEEWAY
        self._started[pid] = _Successor(psutil.Process(pid), caller, deadline)

    def watch(self) -> None:
        for pid, successor in list(self._started.items()):
            if not successor.process.is_running():
                self._give_up(pid, "the new release ended before it was ready")
            elif pid == self._takeover.starting:
                successor.deadline = math.inf  # from here on it keeps its own time
            elif time.monotonic() > successor.deadline:
                self._give_up(pid, "the new release did not get to jobpool within boot_timeout")

    def dismiss(self) -> None:
        """The pool is stopping, so no manager that is still starting may take over."""
        self._takeover.stop_starting()
        for pid in [pid for pid in self._started if pid != self._takeover.starting]:
            self._give_up(pid, "the pool was stopped, so the new release has not taken over")

    def forget_all(self) -> None:
        """One has taken over, and the others will deal with that one."""
        for pid in list(self._started):
            self._forget(pid)

    def _spawn(self, caller: Caller) -> int:
        invocation, proxy = self._invocation, self._proxy
        with contextlib.ExitStack() as copies:

            def copy(descriptor: int) -> int:
                """gevent's Popen calls `os.fork`, whose child closes the originals as private."""
                copies.callback(os.close, number := os.dup(descriptor))
                return number

            inheritance = Inheritance(
                str(self._takeover.run_dir.path),
                proxy.name,
                proxy.under_pid_1,
                copy(proxy.socket.fileno()) if proxy.socket else None,
                copy(caller.connection.fileno()),
                copy(2),
            )
            extra = {VARIABLE: json.dumps(asdict(inheritance)), "PWD": invocation.directory}
            return subprocess.Popen(
                invocation.command,
                cwd=invocation.directory,
                env=invocation.environment | extra,
                stderr=caller.crash_output.descriptor,
                pass_fds=inheritance.descriptors(),
                # In this group, a terminal's Ctrl-C would reach it twice.
                process_group=None if invocation.keeps_terminal else 0,
            ).pid

    def _give_up(self, pid: int, what_happened: str) -> None:
        """If it has answered its caller itself, this second answer is never read."""
        successor = self._started[pid]
        with contextlib.suppress(psutil.NoSuchProcess):
            successor.process.kill()
        successor.caller.refuse(successor.caller.crash_output.refusal(what_happened))
        self._forget(pid)

    def _forget(self, pid: int) -> None:
        caller = self._started.pop(pid).caller
        caller.connection.close()
        caller.crash_output.close()
