"""The managers that follow each other through `jobpool swap`, under the first one's process id."""

import atexit
import contextlib
import inspect
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable

from jobpool.daemon import pid_proxy
from jobpool.daemon.takeover import Predecessor
from jobpool.pool.control import Refused
from jobpool.pool.log import flush_output, reopen_logs
from jobpool.pool.processes import SIGNALS, private


class Lineage:
    """As a later manager sees it, or one whose process id nobody watches."""

    def __init__(
        self, name: str, channel: socket.socket | None, *, under_pid_1: bool, inherited: bool
    ) -> None:
        self.name, self.under_pid_1, self.inherited = name, under_pid_1, inherited
        self.channel = channel and private(channel)  # to the stand-in; its end is the pool's

    @staticmethod
    def found(*, watched: bool) -> "Lineage":
        name = secrets.token_hex(8)
        return Founder(name) if watched else Lineage(name, None, under_pid_1=False, inherited=False)

    def refuse_unless_it_may_follow(self, predecessor: Predecessor | None) -> None:
        if not self.inherited:
            if predecessor and predecessor.under_pid_1:
                raise Refused("the pool's container would end with it; use `jobpool swap` instead")
        elif predecessor is None or predecessor.stopping:
            raise Refused("the pool was stopped, so the new release has not taken over")
        elif predecessor.lineage != self.name:
            raise Refused(f"pool {predecessor.pid} has taken over meanwhile; swap again if need be")

    def pass_to(self, heir: int) -> None:
        self._tell("pid", heir)
        self._hang_up()

    def retire(self, appname: str, noted_signals: Callable[[], list[signal.Signals]]) -> None:
        """This manager's work is done. Unless it had an heir, so is the pool's."""
        self._tell("exit", 0)

    def relay(self, number: signal.Signals) -> bool:
        """Whether the signal was for a later manager."""
        return False

    def has_died_out(self) -> bool:
        """Whether this process stands in for a pool that has ended."""
        return False

    def has_lost_stand_in(self) -> bool:
        """True once only. The stand-in never writes, so anything to read is its end."""
        if not (self.channel and self.inherited):
            return False
        try:
            self.channel.recv(1, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except ConnectionError:
            pass
        self._hang_up()
        return True

    def news(self) -> socket.socket | None:
        """What becomes readable when one of the two questions above has a new answer."""
        return self.channel

    def _tell(self, word: str, number: int) -> None:
        if self.channel:
            with contextlib.suppress(OSError):
                self.channel.sendall(f"{word} {number}\n".encode())

    def _hang_up(self) -> None:
        if self.channel:
            self.channel.close()
            self.channel = None


class Founder(Lineage):
    """As the first manager sees it, which was started in the foreground and so has to stay."""

    def __init__(self, name: str) -> None:
        own_end, channel = socket.socketpair()
        super().__init__(name, channel, under_pid_1=os.getpid() == 1, inherited=False)
        self._own_end = private(own_end)
        self._stand_in: pid_proxy.PidProxy | None = None
        self._died_out = False
        # Both now, for this release and its virtual environment may be gone when they are needed.
        self._source = inspect.getsource(pid_proxy)
        self._python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))

    def pass_to(self, heir: int) -> None:
        self._hang_up()
        self._stand_in = pid_proxy.PidProxy(self._own_end.fileno(), heir)

    def retire(self, appname: str, noted_signals: Callable[[], list[signal.Signals]]) -> None:
        if self._stand_in:
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            for number in noted_signals():
                self._stand_in.pass_on(number)
            atexit._run_exitfuncs()
            flush_output()
            self._stand_in.exec_without_app(self._python, self._source, appname)

    def relay(self, number: signal.Signals) -> bool:
        if self._stand_in:
            if number == signal.SIGHUP:
                reopen_logs()
            self._stand_in.pass_on(number)
        return self._stand_in is not None

    def has_died_out(self) -> bool:
        self._died_out = self._stand_in is not None and not self._stand_in.listen()
        return self._died_out

    def news(self) -> socket.socket | None:
        return self._own_end if self._stand_in and not self._died_out else None
