"""A running manager's dealings with other programs: the `Host` that it is given."""

import os
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from jobpool.config import Config
from jobpool.daemon.detach import Caller
from jobpool.daemon.options import Options
from jobpool.daemon.swap import Swap
from jobpool.daemon.systemd import Notifier
from jobpool.pool.control import AppInfo, Description, Refused
from jobpool.pool.generation import Generation
from jobpool.pool.log import log
from jobpool.pool.manager.commands import Commands
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.manager import Handover, Manager

RUN_DIR_CHECK = 0.5  # seconds between looks


class Daemon:
    """Connects a manager to its pidfile, init system and swaps. It implements `Host`."""

    def __init__(
        self,
        options: Options,
        swap: Swap,
        notifier: Notifier,
        caller: Caller | None,
        show_status: Callable[[Generation, Description], None],
    ) -> None:
        self.options, self.swap, self.notifier, self.caller = options, swap, notifier, caller
        self.resources, self.proxy, self._show_status = swap.resources, swap.proxy, show_status
        self.handover = swap.predecessor.handover if swap.predecessor else None
        self.outlives_workers, self.is_watched = self.proxy.under_pid_1, notifier.has_listener
        self._next_check = 0.0

    def run(self, generation: Generation, config: Config, app: AppInfo) -> None:
        self.manager = manager = Manager(generation, config, self)
        handlers: dict[str, Callable[[Request], None]] = {
            "store": lambda request: request.answer(app),
            "swap": partial(self.swap.start_successor, manager),
            "introduce": partial(self.swap.introduce, manager),
            "http": partial(self.swap.lend_port, manager),
            "takeover": partial(self.swap.hand_over, manager),
        }
        self._commands = Commands(manager, handlers)
        manager.run()

    def read_config(self) -> Config:
        """The file that the pool started with, even if another would be found first by now."""
        return replace(self.options, config=self.resources.identity.config).read_config()

    def take_over(self) -> tuple[socket.socket, Handover | None]:
        return self.swap.take_over()

    def on_ready(self) -> None:
        message, identity = f"pool {os.getpid()} is ready", self.resources.identity
        if predecessor := self.swap.predecessor:
            message += f" and has taken over from {predecessor.pid}"
        elif self.options.hot_swap:
            message = f"no pool was running, so there was nothing to swap; {message}"
        message += f" ({self.manager.summary()})"
        if identity.release != identity.directory:
            message += f" in {identity.release}"
        log.info("%s", message)
        self._tell_systemd()
        if not self.proxy.inherited:  # in a swap, systemd would take it for the reload's end
            self.notifier.send("READY=1")
        if self.caller:
            self.caller.confirm(message)

    def on_stop(self) -> None:
        self.swap.successors.dismiss()

    def on_info(self) -> None:
        self._show_status(self.manager.generation, self._commands.description())

    def on_request(self, request: Request) -> None:
        self._commands.serve(request)

    def relay(self, number: signal.Signals) -> bool:
        return self.proxy.relay(number)

    def clean_up(self) -> None:
        self.resources.release()

    def tick(self) -> socket.socket | None:
        self._commands.tick()
        self.swap.successors.watch()
        if self.proxy.has_lost_proxy():
            log.warning("the process that stood in for the pool is gone; acting as on TERM")
            os.kill(os.getpid(), signal.SIGTERM)
        # With workers left, the last manager went without waiting for them, and so does this.
        if self.proxy.pool_has_ended() and self.manager.workers.any_alive():
            self.manager.exit()
        self._check_run_dir()
        self._tell_systemd()
        return self.proxy.news()

    def _tell_systemd(self) -> None:
        manager = self.manager
        if manager.workers.current:
            state = "paused" if manager.counts.paused and not manager.leaving else manager.phase
            self.notifier.report(f"{state}, manager {os.getpid()}: {manager.summary()}")

    def _check_run_dir(self) -> None:
        """Stop if it was deleted. Running workers could not be given its locks anew."""
        manager = self.manager
        if not manager.leaving and time.monotonic() > self._next_check:
            self._next_check = time.monotonic() + RUN_DIR_CHECK
            if path := manager.board.deleted_file(serving=manager.workers.current):
                error = Refused(f"{path} was deleted from the run directory; start the pool again")
                self.resources.takeover.bar_others()  # who could not count the running jobs
                log.error("%s", error)
                manager.fail(error)
