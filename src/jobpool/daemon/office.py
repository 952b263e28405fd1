"""A manager's dealings with other programs: the `Host` that the pool's code is given."""

import contextlib
import os
import signal
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from jobpool.config import Config
from jobpool.daemon.notify import Notifier
from jobpool.daemon.premises import Premises
from jobpool.daemon.succession import Succession
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.manager import Manager, Phase


class Caller:
    """Whoever waits to hear how the start went: `--daemon`'s parent, or `jobpool swap`."""

    def __init__(self, connection: socket.socket | None) -> None:
        self._connection = connection

    def tell(self, **answer: object) -> None:
        if connection := self._connection:
            self._connection = None
            with connection, contextlib.suppress(OSError):
                connection.setblocking(True)
                connection.sendall(control.line(answer))


class Office:
    def __init__(
        self,
        premises: Premises,
        succession: Succession,
        notifier: Notifier,
        caller: Caller,
        inform: Callable[[Manager], None],
    ) -> None:
        self.premises, self.succession = premises, succession
        self.notifier, self.caller, self._inform = notifier, caller, inform
        predecessor = premises.predecessor
        self.bequest: Mapping[str, Any] | None = predecessor["bequest"] if predecessor else None
        self.outlives_workers = succession.under_pid_1

    def read_config(self) -> Config:
        """The file that the pool started with, even if another would be found first by now."""
        path = self.premises.identity.config
        return replace(self.premises.options, config=path).read_config()

    def take_office(self, manager: Manager) -> Mapping[str, Any] | None:
        premises, succession = self.premises, self.succession

        def commit(predecessor: int | None) -> None:
            if succession.is_successor and predecessor is None:
                raise Refused("the pool ended while the new release was starting")
            if premises.pidfile:
                premises.pidfile.write(replacing=predecessor)
            premises.identity.write(premises.run_dir)
            succession.tell_stand_in("pid", os.getpid())

        try:
            listener, bequest = premises.seat.take(heir=succession.is_successor, before=commit)
        except OSError as error:
            raise Refused(str(error)) from None
        manager.events.listener = listener
        return bequest  # type: ignore[no-any-return]

    def announce(self, manager: Manager) -> None:
        predecessor, message = self.premises.predecessor, f"pool {os.getpid()} is ready"
        if predecessor:
            message += f" and has taken over from {predecessor['pid']}"
        elif self.premises.options.kill_others:
            message = f"no pool was running, so there was nothing to swap; {message}"
        message += f" ({manager.commands.summary()})"
        log.info("%s", message)
        self.notifier.send("READY=1")
        self.caller.tell(message=message)

    def tick(self, manager: Manager) -> None:
        succession = self.succession
        if succession.stand_in and not succession.stand_in.listen():
            manager.done = True
        if succession.stand_in_is_gone():
            log.warning("the process that stood in for the pool is gone; acting as on TERM")
            os.kill(os.getpid(), signal.SIGTERM)
        manager.events.also_wake_on = succession.watched()
        if manager.current:
            state = "paused" if manager.demand.paused and not manager.leaving else manager.phase
            self.notifier.report(f"{state}, manager {os.getpid()}: {manager.commands.summary()}")

    def relay(self, number: signal.Signals) -> bool:
        return self.succession.relay(number)

    def stopping(self) -> None:
        self.premises.seat.stop_applicant()

    def depart(self) -> None:
        self.premises.leave()

    def inform(self, manager: Manager) -> None:
        self._inform(manager)

    def serve(self, manager: Manager, request: Request) -> None:
        match request.command:
            case "swap":
                if manager.phase is not Phase.RUNNING:
                    raise Refused(f"the manager is {manager.phase}")
                log.info("starting a successor")
                self.succession.start_successor(str(self.premises.run_dir.path), request.connection)
            case "http":
                self._share_http(manager, request)
            case "takeover":
                self._hand_over(manager, request)
            case "store":
                request.answer(**self.premises.store)
            case _:
                raise Refused(f"this manager has no command {request.command!r}", status=2)

    def _share_http(self, manager: Manager, request: Request) -> None:
        http, address = manager.generation.http, manager.crew.config.settings.http
        if http and address == tuple(request.arguments["address"]):
            socket.send_fds(request.connection, [b"\n"], [http.fileno()])
        request.connection.close()

    def _hand_over(self, manager: Manager, request: Request) -> None:
        manager.drain()
        if manager.events.listener:
            manager.events.listener.close()
            manager.events.listener = None
        manager.generation.close_http()
        if request.arguments["heir"]:
            self.succession.passed_on()
        self.premises.seat.vacate()
        request.answer(**manager.demand.bequest())
