"""A swap, in the order in which it happens. Until step 5, a failure leaves the old pool untouched.

1. Old manager: starts a successor. (With `--hot-swap`, the user has started it.)
2. New manager: takes the STARTING lock, and asks the old one to introduce itself.
3. New: loads the app and borrows the HTTP port, so that no probe is refused.
4. New: forks its workers, which get ready but take no slot.
5. New: takes over the pidfile and the control socket, and says so.
6. Old: drains, and hands over counts and pause. Slots pass over as its jobs end.
7. Old: exits, or stays as the PID proxy if an init system watches its process id.
"""

import contextlib
import os
import socket
import time
from pathlib import Path

import msgspec

from jobpool.config.paths import embedded_dir
from jobpool.daemon.pid_proxy_channel import ProxyChannel
from jobpool.daemon.release import Invocation
from jobpool.daemon.resources import Resources
from jobpool.daemon.successor import Successors
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.manager import Handover, Manager, Phase


class Predecessor(msgspec.Struct):
    """How the current manager introduces itself. Add no field: 0.1.0 fails on an unknown one."""

    pid: int
    stopping: bool
    proxy_name: str = msgspec.field(name="lineage")  # of its ProxyChannel
    under_pid_1: bool
    embedded: str | None
    handover: Handover = msgspec.field(name="bequest")


class Swap:
    """Both sides of a swap: each manager is the new one once, and may later be the old one."""

    def __init__(self, resources: Resources, proxy: ProxyChannel, invocation: Invocation) -> None:
        self.resources, self.takeover, self.proxy = resources, resources.takeover, proxy
        self.successors = Successors(invocation, self.takeover, proxy)
        self.predecessor: Predecessor | None = None

    # 1.

    def start_successor(self, manager: Manager, request: Request) -> None:
        if manager.phase is not Phase.RUNNING:
            raise Refused(f"the manager is {manager.phase}")
        log.info("starting a successor")
        self.successors.start(request.connection, manager.active.config.settings.boot_timeout)

    # 2.

    def begin(self, *, may_replace: bool, timeout: float) -> None:
        """Become the one manager that is starting in this run directory."""
        if may_replace or self.proxy.inherited:
            self.takeover.begin_in_turn(timeout)
        else:
            self.takeover.begin_alone()
        self._meet_predecessor()

    def introduce(self, manager: Manager, request: Request) -> None:
        proxy, embedded = self.proxy, self.resources.embedded
        directory = str(embedded.directory) if embedded else None
        about = os.getpid(), manager.leaving, proxy.name, proxy.under_pid_1, directory
        request.answer(Predecessor(*about, manager.counts.handover()))

    def _meet_predecessor(self) -> None:
        self.predecessor = found = self._ask_for_introduction()
        if not self.proxy.inherited:
            if found and found.under_pid_1:
                raise Refused("the pool's container would end with it; use `jobpool swap` instead")
        elif found is None or found.stopping:
            raise Refused("the pool was stopped, so the new release has not taken over")
        elif found.proxy_name != self.proxy.name:
            raise Refused(f"pool {found.pid} has taken over meanwhile; swap again if need be")

    def _ask_for_introduction(self) -> Predecessor | None:
        while (pid := self.takeover.current) is not None:
            try:
                answer = control.ask(self.resources.run_dir.control, "introduce")
                return msgspec.convert(answer, Predecessor)
            except TimeoutError:
                raise Refused(f"the running manager (pid {pid}) does not answer") from None
            except OSError:
                time.sleep(0.01)  # it is just ending
        return None

    # 3.

    def refuse_to_leave_jobs_behind(self, url: str) -> None:
        in_use = self.predecessor and self.predecessor.embedded
        if in_use and Path(in_use) != embedded_dir(url):
            raise Refused(
                f"the running pool's jobs are in {in_use}, and this swap would leave them behind; "
                "keep them outside the releases with `redis: embedded:/an/absolute/path`"
            )

    def borrow_port(self, address: tuple[str, int]) -> socket.socket | None:
        path = self.resources.run_dir.control
        with contextlib.suppress(OSError), control.connect(path, 10) as connection:
            connection.sendall(control.line({"command": "http", "address": address}))
            for descriptor in socket.recv_fds(connection, 1024, 1)[1]:
                os.set_inheritable(descriptor, False)
                return socket.socket(fileno=descriptor)
        return None

    def lend_port(self, manager: Manager, request: Request) -> None:
        listener, address = manager.generation.http, manager.active.config.settings.http
        with request.connection:
            if listener and address == tuple(request.arguments["address"]):
                socket.send_fds(request.connection, [b"\n"], [listener.fileno()])

    # 5. Step 4 is the manager's, whose `_finish_start` then calls this.

    def take_over(self) -> tuple[socket.socket, Handover | None]:
        try:
            self._meet_predecessor()  # again, for much can happen while an app loads
            return self.takeover.complete(self.resources.publish, as_successor=self.proxy.inherited)
        except OSError as error:
            raise Refused(str(error)) from None

    # 6. Step 7 is ProxyChannel.retire, once the manager's loop has ended.

    def hand_over(self, manager: Manager, request: Request) -> None:
        manager.drain()
        if request.arguments["heir"]:
            self.proxy.pass_to(request.arguments["pid"])
        self.successors.forget_all()
        self.resources.step_down()
        request.answer(manager.counts.handover())
