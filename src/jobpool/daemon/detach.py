"""`--daemon`: the caller gets its prompt back only when the pool is ready, or has failed."""

import os
import signal
import socket

from jobpool.pool.control import Refused, read_answer
from jobpool.pool.log import flush_output
from jobpool.pool.processes import STOP_SIGNALS


def detach() -> tuple[int, socket.socket]:
    """Forks. Returns the daemon's id, or 0 in the daemon, and a connection to the other side."""
    callers_end, daemons_end = socket.socketpair()
    flush_output()
    if pid := os.fork():
        daemons_end.close()
        return pid, callers_end
    callers_end.close()
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return 0, daemons_end


def await_daemon(pid: int, connection: socket.socket) -> str:
    """Returns what the daemon has to say once it is ready."""
    before = [signal.signal(n, lambda number, _: os.kill(pid, number)) for n in STOP_SIGNALS]
    try:
        with connection:
            return str(read_answer(connection)["message"])
    except (Refused, ConnectionError):
        os.waitpid(pid, 0)  # so that nothing of it is left when the caller tries again
        raise
    finally:
        for number, handler in zip(STOP_SIGNALS, before, strict=True):
            signal.signal(number, handler)
