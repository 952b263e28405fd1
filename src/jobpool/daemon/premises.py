"""All that a manager occupies on its host: the run directory, its files, the embedded server."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from jobpool.config import Config
from jobpool.config.places import embedded_dir, private_dir
from jobpool.daemon import registry
from jobpool.daemon.embedded import EmbeddedServer
from jobpool.daemon.options import Options
from jobpool.daemon.pidfile import Pidfile
from jobpool.daemon.presence import Presence, hold_shared_lock
from jobpool.daemon.registry import Identity
from jobpool.daemon.release import typed_directory
from jobpool.daemon.seat import Seat
from jobpool.daemon.succession import Commission
from jobpool.pool.control import Refused
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard


class Premises:
    def __init__(self, options: Options, config: Config, commission: Commission | None) -> None:
        self.options, self._commission = options, commission
        self.run_dir = _run_dir(options, config, commission)
        self.identity = _identity(options, config)
        self._presence = Presence(lambda: private_dir(self.run_dir.path))
        self.seat = Seat(self.run_dir)
        self.board = Scoreboard(self.run_dir, create=True)
        self.pidfile: Pidfile | None = None
        self.embedded: EmbeddedServer | None = None
        self.predecessor: dict[str, Any] | None = None
        self.store: dict[str, str] = {}

    def move_in(self) -> None:
        options, commission = self.options, self._commission
        predecessor = self.seat.apply(replace=options.kill_others or commission is not None)
        if commission and (not predecessor or predecessor["phase"] != "running"):
            raise Refused("the pool is stopping, so the new release was not started")
        if predecessor and not commission and predecessor["under_pid_1"]:
            raise Refused("the pool's container would end with it; use `jobpool swap` instead")
        self.predecessor = predecessor
        if options.pidfile:
            self.pidfile = Pidfile(options.pidfile)
            self.pidfile.refuse_if_taken(unless_by=self.seat.occupant)
        if options.lock:
            hold_shared_lock(options.lock)
        if not predecessor:
            self.identity.write(self.run_dir)
        registry.enlist(self.run_dir)

    def use_redis(self, url: str) -> None:
        directory = embedded_dir(url)
        in_use = Identity.read(self.run_dir).embedded if self.predecessor else None
        if in_use and Path(in_use) != directory:
            raise Refused(
                f"the running pool's jobs are in {in_use}, and this swap would leave them behind; "
                "keep them outside the releases with `redis: embedded:/an/absolute/path`"
            )
        if directory and not self.embedded:
            self.identity = replace(self.identity, embedded=str(directory))
            self.embedded = EmbeddedServer(directory)
            self.embedded.start()

    def leave(self) -> None:
        if self.embedded:
            self.embedded.leave()
        if self.pidfile:
            self.pidfile.remove()
        self.seat.vacate()
        self._presence.leave(self._tidy_up)

    def _tidy_up(self) -> None:
        if not self.board.rows():  # else they are the next pool's to settle
            registry.dissolve(self.run_dir)


def _run_dir(options: Options, config: Config, commission: Commission | None) -> RunDir:
    stated = config.settings.run_dir
    if commission:
        return RunDir(Path(commission.run_dir))
    return registry.run_dir_for_start(options, stated, config.environment)


def _identity(options: Options, config: Config) -> Identity:
    directory = typed_directory()
    folder = Path(directory).parent if Path(directory).name == "current" else Path(directory)
    paths = [config.path and str(config.path), options.pidfile, options.lock]
    file, pidfile, lock = (os.path.abspath(path) if path else None for path in paths)
    appname = options.appname or folder.name
    return Identity(appname, config.environment, directory, os.getcwd(), file, pidfile, lock, None)
