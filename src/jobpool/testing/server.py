"""The test process's own Redis server: on a socket, in memory, and gone when the process is."""

import atexit
import contextlib
import functools
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from jobpool.daemon.embedded import PROGRAMS
from jobpool.queue.client import Client
from jobpool.queue.errors import RedisUnavailable

# The pipe on standard input closes however the test process ends, `kill -9` included.
UNTIL_INPUT_ENDS = 'exec 3<&0; { read _ <&3; kill -9 $$; rm -rf "$0"; } & exec "$@"'
POLL = 0.002


@functools.cache
def server_url() -> str:
    """Start the server, the first time, and give its URL."""
    program = next(filter(None, map(shutil.which, PROGRAMS)), None)
    if program is None:
        raise RuntimeError(f"jobpool.testing needs {' or '.join(PROGRAMS)} on PATH")
    # Not $TMPDIR, which may be too long for a socket's path.
    directory = Path(tempfile.mkdtemp(prefix="jobpool-testing-", dir="/tmp"))
    socket, log = directory / "redis.sock", directory / "redis.log"
    command = [program, "--port", "0", "--unixsocket", str(socket), "--save", ""]
    with log.open("w") as output:
        server = subprocess.Popen(
            ["/bin/sh", "-c", UNTIL_INPUT_ENDS, directory, *command],
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C in a debugger is not for the server
        )
    url = f"unix://{socket}"
    while not _answers(url):
        if server.poll() is not None:
            said = log.read_text(errors="replace").strip()
            _stop(server)
            raise RuntimeError(f"{program} did not start for jobpool.testing:\n{said}")
        time.sleep(POLL)
    atexit.register(_stop, server)
    return url


def _answers(url: str) -> bool:
    with (
        contextlib.suppress(RedisUnavailable),
        contextlib.closing(Client(url, "").connection()) as connection,
    ):
        return bool(connection.call("PING"))
    return False


def _stop(server: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(subprocess.TimeoutExpired):  # a fork of ours still has the pipe
        server.communicate(timeout=1)
