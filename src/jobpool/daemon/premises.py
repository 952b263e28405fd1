"""All that a manager occupies on its host: the run directory, its files, the embedded server."""

import socket
from pathlib import Path
from typing import Any

from jobpool.config import Config
from jobpool.config.paths import embedded_dir, private_dir
from jobpool.daemon import registry
from jobpool.daemon.embedded import EmbeddedServer
from jobpool.daemon.identity import Identity
from jobpool.daemon.options import Options
from jobpool.daemon.pid_proxy_channel import Lineage
from jobpool.daemon.pidfile import Pidfile
from jobpool.daemon.presence import SharedLock, touched
from jobpool.daemon.takeover import Predecessor, Takeover
from jobpool.pool.control import Refused
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard


class Premises:
    def __init__(self, options: Options, config: Config, inherited: RunDir | None) -> None:
        self.options = options
        self.identity = Identity.of(options, config)
        self.pidfile = Pidfile(options.pidfile) if options.pidfile else None
        self.run_dir = inherited or registry.run_dir_for(options, config)
        self._presence = SharedLock(lambda: private_dir(self.run_dir.path))
        self.seat = Takeover(self.run_dir)
        self.board = Scoreboard(self.run_dir, create=True)
        self.predecessor: Predecessor | None = None
        self.embedded: EmbeddedServer | None = None
        self.store: dict[str, Any] = {}  # what commands need to reach the app's jobs without it
        self._lock: SharedLock | None = None

    def move_in(self, lineage: Lineage, patience: float) -> None:
        """Become the one manager that is starting here, and refuse now what would fail later."""
        if self.options.kill_others or lineage.inherited:
            self.seat.apply_in_turn(patience)
        else:
            self.seat.apply_if_vacant()
        self._meet_predecessor(lineage)
        if self.pidfile:
            self.pidfile.refuse_if_taken(unless_by=self.seat.occupant)
        if not self.predecessor:
            self.identity.write(self.run_dir)  # so that `jobpool stop` finds a pool that starts
        registry.enlist(self.run_dir)
        if lock := self.options.lock:
            self._lock = SharedLock(lambda: touched(Path(lock)))

    def use_redis(self, url: str) -> None:
        directory = embedded_dir(url)
        in_use = self.predecessor and self.predecessor.embedded
        if in_use and Path(in_use) != directory:
            raise Refused(
                f"the running pool's jobs are in {in_use}, and this swap would leave them behind; "
                "keep them outside the releases with `redis: embedded:/an/absolute/path`"
            )
        if directory and not self.embedded:
            self.embedded = EmbeddedServer(directory)
            self.embedded.start()

    def take_over(self, lineage: Lineage) -> tuple[socket.socket, dict[str, Any] | None]:
        """Returns the control socket and the predecessor's bequest."""

        def put_name_on_door() -> None:
            if self.pidfile:
                self.pidfile.write(replacing=self.seat.occupant)
            self.identity.write(self.run_dir)

        self._meet_predecessor(lineage)  # again, for much can happen while an app loads
        return self.seat.take(put_name_on_door, heir=lineage.inherited)

    def step_down(self) -> None:
        """The pidfile goes with the seat, and first, or the next manager could find it taken."""
        if self.pidfile:
            self.pidfile.remove()
        self.seat.vacate()

    def leave(self) -> None:
        if self.embedded:
            self.embedded.leave()
        self.step_down()
        self._presence.leave(self._tidy_up)
        if self._lock:
            self._lock.close()

    def _meet_predecessor(self, lineage: Lineage) -> None:
        self.predecessor = self.seat.meet_predecessor()
        lineage.refuse_unless_it_may_follow(self.predecessor)

    def _tidy_up(self) -> None:
        if not self.board.rows():  # else they are the next pool's to settle
            registry.dissolve(self.run_dir)
