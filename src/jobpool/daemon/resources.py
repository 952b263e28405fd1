"""All that a manager holds on its host: the run directory, its files, the embedded server."""

from pathlib import Path

from jobpool.config import Config
from jobpool.config.paths import embedded_dir, private_dir
from jobpool.daemon import registry
from jobpool.daemon.embedded import EmbeddedServer
from jobpool.daemon.options import Options
from jobpool.daemon.pidfile import Pidfile
from jobpool.daemon.takeover import Takeover
from jobpool.pool.locks import SharedLock, touched
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard


class Resources:
    """What a pool holds, acquired in this order. Of generations that share it, the last tidies."""

    def __init__(self, options: Options, config: Config, inherited: RunDir | None) -> None:
        self.identity = registry.Identity.of(options, config)
        self.pidfile = Pidfile(options.pidfile) if options.pidfile else None
        self.run_dir = inherited or registry.run_dir_for(options, config)
        self._in_use = SharedLock(lambda: private_dir(self.run_dir.path))
        self.takeover = Takeover(self.run_dir)
        self.board = Scoreboard(self.run_dir, create=True)
        self.embedded: EmbeddedServer | None = None
        self._lock: SharedLock | None = None

    def reserve(self, lock: str | None) -> None:
        """Refuse now what would fail at the takeover, and let commands find a pool that starts."""
        if self.pidfile:
            self.pidfile.refuse_if_taken(unless_by=self.takeover.current)
        if self.takeover.current is None:
            self.identity.write(self.run_dir)
        registry.register(self.run_dir)
        if lock:
            self._lock = SharedLock(lambda: touched(Path(lock)))

    def start_if_embedded(self, url: str) -> None:
        if not self.embedded and (directory := embedded_dir(url)):
            self.embedded = EmbeddedServer(directory)
            self.embedded.start()

    def publish(self) -> None:
        """Name this manager as the pool's."""
        if self.pidfile:
            self.pidfile.write(replacing=self.takeover.current)
        self.identity.write(self.run_dir)

    def step_down(self) -> None:
        """The pidfile goes before the lock, or the next manager could find it taken."""
        if self.pidfile:
            self.pidfile.remove()
        self.takeover.release()

    def release(self) -> None:
        if self.embedded:
            self.embedded.leave()
        self.step_down()
        self._in_use.leave(self._remove_files)
        if self._lock:
            self._lock.close()

    def _remove_files(self) -> None:
        if not self.board.rows():  # else they are the next pool's to settle
            registry.remove(self.run_dir)
