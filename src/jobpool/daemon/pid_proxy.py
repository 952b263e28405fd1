"""The process that an init system watches, once a swap has passed the pool to another.

All later managers share a channel to it. Each writes "pid N" as it hands over to N, and the last
"exit N". It passes signals on, and ends when the channel does. After the old workers have gone it
runs alone in a fresh interpreter, from source held in memory: import nothing of jobpool here.
"""

import contextlib
import os
import select
import signal
import stat
import sys
from typing import NoReturn

LASTING = (signal.SIGTERM, signal.SIGQUIT)  # whoever takes over next must hear of these too
STOPS = (*LASTING, signal.SIGINT)
PASSED_ON = (
    *STOPS,
    *(signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGCONT, signal.SIGWINCH, 29),
)


class PidProxy:
    """Passes signals to the current manager, and ends with its exit status."""

    def __init__(self, channel: int, manager: int, status: int = 1, stop: int = 0) -> None:
        os.set_blocking(channel, False)
        self.channel, self.manager, self.status, self.stop = channel, manager, status, stop

    def listen(self) -> bool:
        """False once the pool has ended."""
        try:
            while news := os.read(self.channel, 4096):
                for word, *values in map(bytes.split, news.splitlines()):
                    if word == b"exit":
                        self.status = int(values[0])
                    elif word == b"pid":
                        self.manager = int(values[0])
                        self._signal(self.stop)  # its predecessor may have got this too late
        except BlockingIOError:
            return True
        except ConnectionError:
            pass
        return False

    def pass_on(self, number: int) -> None:
        if self.listen():
            if number in LASTING and self.stop != signal.SIGTERM:
                self.stop = number
            self._signal(number)

    def exec_without_app(self, python: str, source: str, appname: str) -> NoReturn:
        """The caller has blocked the signals, so those that arrive during the exec are kept."""
        os.set_inheritable(self.channel, True)
        _let_go_of_log_files()
        state = map(str, (self.channel, self.manager, self.status, self.stop))
        program = "import os; exec(os.environ['SOURCE'])"
        arguments = [python, "-ISc", program, *state, f"jobpool-standin[{appname}]"]
        with contextlib.suppress(OSError):  # that Python is gone too; then the memory stays
            os.execve(python, arguments, os.environ | {"SOURCE": source})
        self.serve()

    def serve(self) -> NoReturn:
        signals, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)
        for number in (*PASSED_ON, signal.SIGCHLD):
            signal.signal(number, lambda _number, _frame: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        while self.listen():
            with contextlib.suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
            if signals in select.select([signals, self.channel], [], [])[0]:
                # Stops first: systemd sends CONT behind its TERM, and CONT would end a pause.
                for number in sorted(os.read(signals, 64), key=lambda n: n not in STOPS):
                    if number in PASSED_ON:
                        self.pass_on(number)
        os._exit(self.status)

    def _signal(self, number: int) -> None:
        if number:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.manager, number)


def _let_go_of_log_files() -> None:
    """Or a rotated one would never be freed. Pipes stay: others write to /proc/1/fd/1."""
    with open(os.devnull, "w") as nowhere:
        for stream in (1, 2):
            if stat.S_ISREG(os.fstat(stream).st_mode):
                os.dup2(nowhere.fileno(), stream)


if __name__ == "__main__":
    PidProxy(*map(int, sys.argv[1:5])).serve()
