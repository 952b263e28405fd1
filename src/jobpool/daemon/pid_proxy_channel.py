"""The channel from the managers that follow each other by `jobpool swap` to their PID proxy."""

import contextlib
import inspect
import os
import secrets
import signal
import socket
import sys
from collections.abc import Callable

from jobpool.daemon import pid_proxy
from jobpool.pool.exit_handlers import run_exit_handlers
from jobpool.pool.log import flush_output, reopen_logs
from jobpool.pool.processes import SIGNALS, private, readable

Socket = socket.socket


class ProxyChannel:
    """The channel as a later manager has it, or one whose process id nobody watches.

    `name` tells one series of swaps from another.
    """

    def __init__(
        self, name: str, channel: Socket | None, *, under_pid_1: bool, inherited: bool
    ) -> None:
        self.name, self.under_pid_1, self.inherited = name, under_pid_1, inherited
        self.socket = channel and private(channel)  # to the proxy; its end is the pool's

    @staticmethod
    def create(*, watched: bool) -> "ProxyChannel":
        name = secrets.token_hex(8)
        return (
            FirstChannel(name)
            if watched
            else ProxyChannel(name, None, under_pid_1=False, inherited=False)
        )

    def pass_to(self, successor: int) -> None:
        self._tell("pid", successor)
        self._hang_up()

    def retire(self, appname: str, noted_signals: Callable[[], list[signal.Signals]]) -> None:
        """This manager's work is done. Unless it had a successor, so is the pool's."""
        self._tell("exit", 0)

    def relay(self, number: signal.Signals) -> bool:
        """Whether the signal was for a later manager."""
        return False

    def pool_has_ended(self) -> bool:
        """Whether this process is the proxy of a pool that has ended."""
        return False

    def has_lost_proxy(self) -> bool:
        """True once only. The proxy never writes, so anything to read is its end."""
        if not (self.socket and self.inherited and readable([self.socket.fileno()], 0)):
            return False
        self._hang_up()
        return True

    def news(self) -> Socket | None:
        """What becomes readable when one of the two questions above has a new answer."""
        return self.socket

    def _tell(self, word: str, number: int) -> None:
        if self.socket:
            with contextlib.suppress(OSError):
                self.socket.sendall(f"{word} {number}\n".encode())

    def _hang_up(self) -> None:
        if self.socket:
            self.socket.close()
            self.socket = None


class FirstChannel(ProxyChannel):
    """The channel in a first manager that runs in the foreground, and so becomes the proxy."""

    def __init__(self, name: str) -> None:
        own_end, channel = socket.socketpair()
        super().__init__(name, channel, under_pid_1=os.getpid() == 1, inherited=False)
        self._own_end = private(own_end)
        self._proxy: pid_proxy.PidProxy | None = None
        self._ended = False
        # Both now, for this release and its virtual environment may be gone when they are needed.
        self._source = inspect.getsource(pid_proxy)
        self._python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))

    def pass_to(self, successor: int) -> None:
        self._hang_up()
        self._proxy = pid_proxy.PidProxy(self._own_end.fileno(), successor)

    def retire(self, appname: str, noted_signals: Callable[[], list[signal.Signals]]) -> None:
        if self._proxy:
            signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
            for number in noted_signals():
                self._proxy.pass_on(number)
            run_exit_handlers()
            flush_output()
            self._proxy.exec_without_app(self._python, self._source, appname)

    def relay(self, number: signal.Signals) -> bool:
        if self._proxy:
            if number == signal.SIGHUP:
                reopen_logs()
            self._proxy.pass_on(number)
        return self._proxy is not None

    def pool_has_ended(self) -> bool:
        self._ended = self._proxy is not None and not self._proxy.listen()
        return self._ended

    def news(self) -> Socket | None:
        return self._own_end if self._proxy and not self._ended else None
