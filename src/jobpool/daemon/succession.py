"""`jobpool swap`: a manager starts its successor, and the first of the line stays as a stand-in."""

import contextlib
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass

from jobpool.daemon import standin
from jobpool.daemon.release import Invocation
from jobpool.pool.control import Refused
from jobpool.pool.log import flush_output, reopen_logs
from jobpool.pool.processes import SIGNALS, private

VARIABLE = "_JOBPOOL_SUCCESSOR"


@dataclass(frozen=True)
class Commission:
    """What a successor is started with."""

    run_dir: str
    caller: int  # the descriptor on which `jobpool swap` waits for the outcome
    channel: int | None  # to the stand-in
    under_pid_1: bool

    @classmethod
    def received(cls) -> "Commission | None":
        text = os.environ.pop(VARIABLE, None)
        return cls(**json.loads(text)) if text else None


def adopt(descriptor: int) -> socket.socket:
    os.set_inheritable(descriptor, False)
    return private(socket.socket(fileno=descriptor))


class Succession:
    def __init__(
        self, invocation: Invocation, commission: Commission | None, *, daemon: bool
    ) -> None:
        self._invocation = invocation
        self.is_successor = commission is not None
        self.under_pid_1 = commission.under_pid_1 if commission else os.getpid() == 1
        self.channel: socket.socket | None = None  # the managers' end
        self._far_end: socket.socket | None = None  # the stand-in's, in the first of the line
        self.stand_in: standin.StandIn | None = None
        if commission and commission.channel is not None:
            self.channel = adopt(commission.channel)
        elif not commission and not daemon:
            self._far_end, self.channel = map(private, socket.socketpair())
            self._source = inspect.getsource(standin)
            self._python = os.path.realpath(sys.executable)

    def start_successor(self, run_dir: str, caller: socket.socket) -> None:
        invocation, channel = self._invocation, self.channel.fileno() if self.channel else None
        commission = Commission(run_dir, caller.fileno(), channel, self.under_pid_1)
        extra = {VARIABLE: json.dumps(asdict(commission)), "PWD": invocation.directory}
        try:
            subprocess.Popen(
                invocation.command,
                cwd=invocation.directory,
                env=invocation.environment | extra,
                pass_fds=[caller.fileno(), *([] if channel is None else [channel])],
                process_group=0,  # or a terminal's Ctrl-C would reach it twice
            )
        except OSError as error:
            raise Refused(f"the new release cannot be started: {error}") from None
        caller.close()

    def tell_stand_in(self, word: str, number: int) -> None:
        if self.channel and self.is_successor:
            with contextlib.suppress(OSError):
                self.channel.sendall(f"{word} {number}\n".encode())

    def passed_on(self) -> None:
        """A manager of this line has taken over."""
        if self.channel:
            self.channel.close()
            self.channel = None
        if self._far_end:
            self.stand_in = standin.StandIn(self._far_end.fileno())

    def watched(self) -> list[socket.socket]:
        """What becomes readable when the other side of the channel has news, or has ended."""
        end = self._far_end if self.stand_in else self.channel if self.is_successor else None
        return [end] if end else []

    def stand_in_is_gone(self) -> bool:
        """True once only. The stand-in never writes, so anything to read is its end."""
        if not (self.channel and self.is_successor):
            return False
        try:
            self.channel.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        self.channel.close()
        self.channel = None
        return True

    def relay(self, number: signal.Signals) -> bool:
        if self.stand_in:
            if number == signal.SIGHUP:
                reopen_logs()
            self.stand_in.pass_on(number)
        return self.stand_in is not None

    def stay_as_stand_in(
        self, appname: str, noted_signals: Callable[[], list[signal.Signals]]
    ) -> None:
        if self.stand_in:
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            for number in noted_signals():
                self.stand_in.pass_on(number)
            flush_output()
            self.stand_in.shed_the_app(self._python, self._source, appname)
