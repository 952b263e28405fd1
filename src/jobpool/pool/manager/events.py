"""All that wakes the manager, as one stream: signals, its children, and requests."""

import contextlib
import json
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from jobpool.pool.control import Refused, line
from jobpool.pool.generation import LARGEST, Mailbox, Report
from jobpool.pool.log import log
from jobpool.pool.processes import SIGNALS, STOP_SIGNALS, private, wakeup_pipe

CLIENT_TIMEOUT, FROZEN_TIMEOUT = 10.0, 5.0
MOST_CLIENTS = 128
LONGEST_REQUEST = 1 << 16


@dataclass(eq=False)
class Request:
    """A command from the control socket, to be answered now or later."""

    command: str
    arguments: dict[str, Any]
    connection: socket.socket
    _events: "Events"

    def answer(self, message: object = None, /, **fields: Any) -> None:
        self._events.deliver(self.connection, line(message or fields))

    def refuse(self, error: Refused) -> None:
        self.answer(error=str(error), status=error.status)


@dataclass
class _Client:
    """A connection with a request half read, or an answer half written."""

    data: bytes
    writing: bool
    since: float


Event = signal.Signals | Request | Report | None


class Events:
    """The manager's one wait. It blocks on no socket, so a client that hangs holds up nobody."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._signals = wakeup_pipe()
        self._clients: dict[socket.socket, _Client] = {}
        self.listener: socket.socket | None = None

    def take_signals(self) -> None:
        for number in (*SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda _number, _frame: None)  # the wakeup pipe has noted it
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def wait(self, until: float, also: socket.socket | None) -> Iterator[Event]:
        poller = select.poll()
        for source in (self._signals, self._mailbox.reader, self.listener, also):
            if source is not None:
                poller.register(source, select.POLLIN)
        for connection, client in self._clients.items():
            poller.register(connection, select.POLLOUT if client.writing else select.POLLIN)
        poller.poll(max(until - time.monotonic(), 0) * 1000)

        yield from self.noted_signals()
        yield from self._mailbox.collect()
        self._accept()
        for connection, client in list(self._clients.items()):
            if request := self._serve(connection, client):
                yield request

    def noted_signals(self) -> list[signal.Signals]:
        """Stops come first: systemd's TERM and CONT together must not let a paused pool work."""
        try:
            noted = [signal.Signals(n) for n in os.read(self._signals, 4096) if n in SIGNALS]
        except BlockingIOError:
            return []
        return sorted(noted, key=lambda number: number not in STOP_SIGNALS)

    def deliver(self, connection: socket.socket, data: bytes) -> None:
        self._clients[connection] = client = _Client(data, True, time.monotonic())
        self._serve(connection, client)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while self.listener:
                connection = private(self.listener.accept()[0])
                connection.setblocking(False)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, LARGEST)
                self._clients[connection] = _Client(b"", False, time.monotonic())
                if len(self._clients) > MOST_CLIENTS:
                    self._drop(next(iter(self._clients)))

    def _serve(self, connection: socket.socket, client: _Client) -> Request | None:
        try:
            if client.writing:
                client.data = client.data[connection.send(client.data) :]
                over = not client.data
            else:
                received = connection.recv(LONGEST_REQUEST)
                client.data += received
                if client.data.endswith(b"\n"):
                    arguments = dict(json.loads(client.data))
                    request = Request(str(arguments.pop("command")), arguments, connection, self)
                    del self._clients[connection]
                    return request
                over = not received or len(client.data) > LONGEST_REQUEST
        except BlockingIOError:
            over = False
        except (OSError, ValueError, TypeError, KeyError, RecursionError):
            over = True
        if over or time.monotonic() - client.since > CLIENT_TIMEOUT:
            self._drop(connection)
        return None

    def _drop(self, connection: socket.socket) -> None:
        del self._clients[connection]
        connection.close()


class Reaper:
    """What the kernel says of the manager's children: which have ended, and which are frozen."""

    def __init__(self) -> None:
        self._frozen_since: dict[int, float] = {}

    @property
    def has_frozen(self) -> bool:
        return bool(self._frozen_since)

    def ended(self) -> Iterator[tuple[int, int]]:
        """Process ids and exit statuses."""
        while True:
            try:
                pid, code = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return
            if not pid:
                return
            self._frozen_since.pop(pid, None)
            if os.WIFSTOPPED(code):
                self._frozen_since[pid] = time.monotonic()
            elif not os.WIFCONTINUED(code):
                yield pid, os.waitstatus_to_exitcode(code)

    def kill_frozen(self, expendable: Callable[[int], bool]) -> None:
        """A stopped process keeps its locks, so others would wait for it for good."""
        for pid, since in list(self._frozen_since.items()):
            if time.monotonic() > since + FROZEN_TIMEOUT and expendable(pid):
                log.warning("killing process %d: stopped by a signal for %g s", pid, FROZEN_TIMEOUT)
                del self._frozen_since[pid]
                os.kill(pid, signal.SIGKILL)
