"""`redis: embedded`: a private server that lives as long as any process of a pool that uses it."""

import contextlib
import fcntl
import shutil
import subprocess
import threading
import time
from pathlib import Path
from typing import TextIO

from jobpool.config.paths import embedded_socket, private_dir
from jobpool.pool.control import Refused
from jobpool.pool.engine import PeriodicTask
from jobpool.pool.locks import SharedLock, touched, try_flock
from jobpool.pool.log import log
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable

PROGRAMS = ("redis-server", "valkey-server")
SETTINGS = {
    "port": "0",
    "unixsocketperm": "600",
    "appendonly": "yes",
    "appendfsync": "always",
    "save": "",
}
POLL = 0.005
STOP_TIMEOUT = 10.0


class EmbeddedServer:
    """One user's hold on the server of a directory. The last to leave shuts it down."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._in_use = SharedLock(lambda: touched(private_dir(directory) / "users.lock"))
        self._client = Client(f"embedded:{directory}", "")
        self._log = directory / "redis.log"
        self._leaving = threading.Lock()

    def start(self) -> None:
        """Start it, or adopt the one that runs. The caller bounds the wait."""
        while not (self._start_if_absent() or self._answers()):
            time.sleep(POLL)

    def restarting(self) -> PeriodicTask:
        def restart() -> None:
            time.sleep(0.5)
            with self._leaving:
                if self._start_if_absent():
                    log.warning("the embedded server had ended, and was started again")

        return PeriodicTask("keeping the embedded server up", restart)

    def leave(self) -> None:
        self._leaving.acquire()  # for good, so that the housekeeper starts no other
        self._in_use.leave(self._stop)

    def _answers(self) -> bool:
        with (
            contextlib.suppress(RedisUnavailable),
            contextlib.closing(self._client.connection()) as connection,
        ):
            return connection.call("DBSIZE") is not None  # refused while the data is being loaded
        return False

    def _life_lock(self) -> TextIO:
        """The server holds it, so that two never write the same files."""
        return (self.directory / "server.lock").open("w")

    def _start_if_absent(self) -> bool:
        with self._life_lock() as lock:
            if not try_flock(lock.fileno(), fcntl.LOCK_EX):
                return False
            server = self._spawn(lock)
        while not self._answers():
            if server.poll() is not None:
                crash_output = "\n".join(self._log.read_text(errors="replace").splitlines()[-5:])
                raise Refused(
                    f"the embedded server did not start; {self._log} ends:\n{crash_output}"
                )
            time.sleep(POLL)
        return True

    def _spawn(self, life_lock: TextIO) -> subprocess.Popen[bytes]:
        program = next(filter(None, map(shutil.which, PROGRAMS)), None)
        if program is None:
            raise Refused(f"`redis: embedded` needs {' or '.join(PROGRAMS)} on PATH")
        socket = embedded_socket(self.directory)
        private_dir(socket.parent)
        settings = SETTINGS | {"unixsocket": str(socket)}
        arguments = [part for name, value in settings.items() for part in (f"--{name}", value)]
        with contextlib.suppress(FileNotFoundError):
            self._log.replace(self._log.with_suffix(".log.1"))  # it may say why the last one ended
        with self._log.open("w") as output:
            return subprocess.Popen(
                [program, *arguments],
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[life_lock.fileno()],
                start_new_session=True,
            )

    def _stop(self) -> None:
        deadline = time.monotonic() + STOP_TIMEOUT
        with self._life_lock() as lock:
            while not try_flock(lock.fileno(), fcntl.LOCK_EX) and time.monotonic() < deadline:
                with contextlib.suppress(RedisUnavailable):  # it hangs up instead of answering
                    self._client.call("SHUTDOWN")
                time.sleep(POLL)
