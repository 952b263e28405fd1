"""`redis: embedded`: a private server that lives as long as any process of a pool that uses it."""

import contextlib
import fcntl
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import TextIO

from jobpool.config.places import embedded_socket, private_dir
from jobpool.daemon.presence import Presence, try_flock
from jobpool.pool.control import Refused
from jobpool.pool.housekeeper.desk import Desk
from jobpool.pool.log import log
from jobpool.queue.errors import RedisUnavailable
from jobpool.queue.store import Store

PROGRAMS = ("redis-server", "valkey-server")
STOP_PATIENCE = 10.0


class EmbeddedServer:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._presence = Presence(lambda: private_dir(directory))
        self._store = Store(f"embedded:{directory}", "")
        self._log = directory / "redis.log"
        self._leaving = threading.Lock()

    def start(self) -> None:
        """Start it, or adopt the one that runs. The caller bounds the wait."""
        process = None
        while not self._answers():
            if process and process.poll() is not None:
                last_words = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
                raise Refused(f"the embedded server did not start; {self._log} ends:\n{last_words}")
            process = process or self._spawn_if_absent()
            time.sleep(0.005)

    def keeping_the_embedded_server_up(self, desk: Desk) -> None:
        time.sleep(0.5)
        with self._leaving:
            if self._spawn_if_absent():
                log.warning("the embedded server had ended, and is started again")

    def leave(self) -> None:
        self._leaving.acquire()  # for good, so that the chore starts no other
        self._presence.leave(self._stop)

    def _answers(self) -> bool:
        with contextlib.suppress(RedisUnavailable), contextlib.closing(self._store.link()) as link:
            return link.call("DBSIZE") is not None  # refused while the data is being loaded
        return False

    def _life_lock(self) -> TextIO:
        """The server holds it, so that two never write the same files."""
        return (self.directory / "server.lock").open("w")

    def _spawn_if_absent(self) -> subprocess.Popen[bytes] | None:
        with self._life_lock() as lock:
            if not try_flock(lock.fileno(), fcntl.LOCK_EX):
                return None
            program = next(filter(None, map(shutil.which, PROGRAMS)), None)
            if program is None:
                raise Refused(f"`redis: embedded` needs {' or '.join(PROGRAMS)} on PATH")
            socket = embedded_socket(self.directory)
            private_dir(socket.parent)
            settings = {"port": "0", "unixsocket": str(socket), "unixsocketperm": "600"}
            settings |= {"appendonly": "yes", "appendfsync": "always", "save": ""}
            arguments = [part for name, value in settings.items() for part in (f"--{name}", value)]
            with self._log.open("w") as output:
                return subprocess.Popen(
                    [program, *arguments],
                    cwd=self.directory,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[lock.fileno()],
                    start_new_session=True,
                )

    def _stop(self) -> None:
        deadline = time.monotonic() + STOP_PATIENCE
        with self._life_lock() as lock:
            while not try_flock(lock.fileno(), fcntl.LOCK_EX) and time.monotonic() < deadline:
                with contextlib.suppress(RedisUnavailable):  # it hangs up instead of answering
                    self._store.call("SHUTDOWN")
                time.sleep(0.005)
