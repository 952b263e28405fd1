"""What the kernel says of the manager's children: which have ended, and which are frozen."""

import os
import signal
import time
from collections.abc import Callable, Iterator

from jobpool.pool.log import log

FROZEN_TIMEOUT = 5.0


class Reaper:
    def __init__(self) -> None:
        self._frozen_since: dict[int, float] = {}

    def ended(self) -> Iterator[tuple[int, int]]:
        """Process ids and exit statuses."""
        while True:
            try:
                pid, code = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            except ChildProcessError:
                return
            if not pid:
                return
            self._frozen_since.pop(pid, None)
            if os.WIFSTOPPED(code):
                self._frozen_since[pid] = time.monotonic()
            elif not os.WIFCONTINUED(code):
                yield pid, os.waitstatus_to_exitcode(code)

    def kill_frozen(self, expendable: Callable[[int], bool]) -> None:
        """A stopped process keeps its locks, so others would wait for it for good."""
        for pid, since in list(self._frozen_since.items()):
            if time.monotonic() > since + FROZEN_TIMEOUT and expendable(pid):
                log.warning("killing process %d: stopped by a signal for %g s", pid, FROZEN_TIMEOUT)
                del self._frozen_since[pid]
                os.kill(pid, signal.SIGKILL)
