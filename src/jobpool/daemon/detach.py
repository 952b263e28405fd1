"""`--daemon`: the caller gets its prompt back only when the pool is ready, or has failed."""

import contextlib
import os
import signal
import socket
from dataclasses import dataclass

from jobpool.daemon.caller import Caller, LastWords
from jobpool.pool.control import Refused, read_answer
from jobpool.pool.log import flush_output
from jobpool.pool.processes import STOP_SIGNALS
from jobpool.pool.row import describe_exit


@dataclass(frozen=True)
class Daemon:
    """As the process that forked it sees it."""

    pid: int
    connection: socket.socket
    last_words: LastWords

    def await_readiness(self) -> str:
        """Returns what it has to say once it is ready. Until then, a stop signal is for it."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _frame: os.kill(self.pid, number))
        with self.connection, contextlib.closing(self.last_words):
            try:
                return str(read_answer(self.connection)["message"])
            except Refused:
                self._await_end()  # so that nothing of it is left when the caller tries again
                raise
            except ConnectionError:
                ending = f"the pool {self._await_end()} before it was ready"
                raise self.last_words.refusal(ending) from None

    def _await_end(self) -> str:
        return describe_exit(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))


def detach() -> Daemon | Caller:
    """Forks, and returns to each side the other."""
    callers_end, daemons_end = socket.socketpair()
    last_words = LastWords.create()
    flush_output()
    if pid := os.fork():
        daemons_end.close()
        return Daemon(pid, callers_end, last_words)
    callers_end.close()
    os.setsid()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return Caller(daemons_end, last_words)
