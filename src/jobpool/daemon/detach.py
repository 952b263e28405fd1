"""`--daemon`: the caller gets its prompt back only when the pool is ready, or has failed."""

import contextlib
import os
import signal
import socket
from dataclasses import dataclass

from jobpool.daemon.caller import Caller, CrashOutput
from jobpool.pool.control import Refused, read_answer
from jobpool.pool.log import flush_output
from jobpool.pool.processes import STOP_SIGNALS
from jobpool.pool.worker_state import describe_exit


@dataclass(frozen=True)
class Detached:
    """As the process that forked it sees it."""

    pid: int
    connection: socket.socket
    crash_output: CrashOutput

    def await_readiness(self) -> str:
        """Returns what it has to say once it is ready. Until then, a stop signal is for it."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda number, _frame: os.kill(self.pid, number))
        with self.connection, contextlib.closing(self.crash_output):
            try:
                return str(read_answer(self.connection)["message"])
            except Refused:
                self._await_end()  # so that nothing of it is left when the caller tries again
                raise
            except ConnectionError:
                ending = f"the pool {self._await_end()} before it was ready"
                raise self.crash_output.refusal(ending) from None

    def _await_end(self) -> str:
        return describe_exit(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))


def detach() -> Detached | Caller:
    """Forks, and returns to each side the other."""
    callers_end, daemons_end = socket.socketpair()
    crash_output = CrashOutput.create()
    flush_output()
    if pid := os.fork():
        daemons_end.close()
        return Detached(pid, callers_end, crash_output)
    callers_end.close()
    os.setsid()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return Caller(daemons_end, crash_output)
