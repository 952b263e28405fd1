"""A manager's dealings with other programs: the `Host` that the pool's code is given."""

import os
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from jobpool.config import Config
from jobpool.daemon import port
from jobpool.daemon.caller import Caller
from jobpool.daemon.pid_proxy_channel import Lineage
from jobpool.daemon.premises import Premises
from jobpool.daemon.swap import Successors
from jobpool.daemon.systemd import Notifier
from jobpool.daemon.takeover import Predecessor
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.manager import Manager, Phase

RUN_DIR_CHECK = 0.5  # seconds between looks


@dataclass
class Daemon:
    premises: Premises
    lineage: Lineage
    successors: Successors
    notifier: Notifier
    caller: Caller | None
    on_info: Callable[[Manager], None]
    bequest: Mapping[str, Any] | None = field(init=False)
    outlives_workers: bool = field(init=False)
    _next_check: float = field(init=False, default=0.0)

    def __post_init__(self) -> None:
        predecessor = self.premises.predecessor
        self.bequest = predecessor.bequest if predecessor else None
        self.outlives_workers = self.lineage.under_pid_1

    def read_config(self) -> Config:
        """The file that the pool started with, even if another would be found first by now."""
        return replace(self.premises.options, config=self.premises.identity.config).read_config()

    def take_office(self, manager: Manager) -> Mapping[str, Any] | None:
        try:
            manager.events.listener, bequest = self.premises.take_over(self.lineage)
        except OSError as error:
            raise Refused(str(error)) from None
        return bequest

    def announce(self, manager: Manager) -> None:
        message = f"pool {os.getpid()} is ready"
        if predecessor := self.premises.predecessor:
            message += f" and has taken over from {predecessor.pid}"
        elif self.premises.options.hot_swap:
            message = f"no pool was running, so there was nothing to swap; {message}"
        message += f" ({manager.commands.summary()})"
        identity = self.premises.identity
        if identity.release != identity.directory:
            message += f" in {identity.release}"
        log.info("%s", message)
        if not self.lineage.inherited:  # in a swap, systemd would take it for the reload's end
            self.notifier.send("READY=1")
        if self.caller:
            self.caller.confirm(message)

    def tick(self, manager: Manager) -> None:
        self.successors.watch()
        self._follow_lineage(manager)
        self._check_run_dir(manager)
        if manager.current:
            state = "paused" if manager.demand.paused and not manager.leaving else manager.phase
            self.notifier.report(f"{state}, manager {os.getpid()}: {manager.commands.summary()}")

    def relay(self, number: signal.Signals) -> bool:
        return self.lineage.relay(number)

    def stopping(self) -> None:
        self.successors.dismiss()

    def depart(self) -> None:
        port.finish_answering()
        self.premises.leave()

    def inform(self, manager: Manager) -> None:
        self.on_info(manager)

    def serve(self, manager: Manager, request: Request) -> None:
        match request.command:
            case "store":
                request.answer(**self.premises.store)
            case "swap":
                self._start_successor(manager, request)
            # The rest come from a new manager, in this order.
            case "introduce":
                request.answer(**asdict(self._introduction(manager)))
            case "http":
                self._lend_port(manager, request)
            case "takeover":
                self._hand_over(manager, request)
            case _:
                raise Refused(f"this manager has no command {request.command!r}", status=2)

    def _check_run_dir(self, manager: Manager) -> None:
        """Stop if it was deleted. Running workers could not be given its locks anew."""
        if manager.leaving or time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + RUN_DIR_CHECK
        if path := manager.board.deleted_file(serving=manager.current):
            manager.failure = Refused(
                f"{path} was deleted from the run directory; start the pool again"
            )
            log.error("%s", manager.failure)
            manager.stop()

    def _follow_lineage(self, manager: Manager) -> None:
        if self.lineage.has_lost_stand_in():
            log.warning("the process that stood in for the pool is gone; acting as on TERM")
            os.kill(os.getpid(), signal.SIGTERM)
        if self.lineage.has_died_out():
            # With workers left, the last manager went without waiting for them, and so does this.
            manager.done |= any(map(manager.board.alive, manager.workforce.rows.values()))
        news = self.lineage.news()
        manager.events.also_wake_on = [news] if news else []

    def _start_successor(self, manager: Manager, request: Request) -> None:
        if manager.phase is not Phase.RUNNING:
            raise Refused(f"the manager is {manager.phase}")
        log.info("starting a successor")
        self.successors.start(request.connection, manager.crew.config.settings.boot_timeout)

    def _introduction(self, manager: Manager) -> Predecessor:
        embedded = self.premises.embedded
        return Predecessor(
            pid=os.getpid(),
            stopping=manager.leaving,
            lineage=self.lineage.name,
            under_pid_1=self.lineage.under_pid_1,
            embedded=str(embedded.directory) if embedded else None,
            bequest=manager.demand.bequest(),
        )

    def _lend_port(self, manager: Manager, request: Request) -> None:
        listener, address = manager.generation.http, manager.crew.config.settings.http
        with request.connection:
            if listener and address == tuple(request.arguments["address"]):
                port.lend(listener, request.connection)

    def _hand_over(self, manager: Manager, request: Request) -> None:
        manager.drain()
        if manager.events.listener:
            manager.events.listener.close()
            manager.events.listener = None
        manager.generation.close_http()
        if request.arguments["heir"]:
            self.lineage.pass_to(request.arguments["pid"])
        self.successors.leave_be()
        self.premises.step_down()
        request.answer(**manager.demand.bequest())
