"""What one manager and its children have in common, all fixed before the first fork."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from jobpool.pool.engine import Application, PeriodicTask
from jobpool.pool.messages import Mailbox
from jobpool.pool.processes import private
from jobpool.pool.scoreboard import Scoreboard

TermMode = Literal["timed", "graceful-wait", "graceful", "immediate"]


@dataclass(frozen=True)
class Behaviour:
    term: TermMode = "timed"
    single_process_group: bool = False
    spawn_delay: float = 0
    burst: bool = False
    daemon: bool = False

    def term_allowance(self, shutdown_timeout: float) -> float | None:
        """How long TERM lets a job go on; None is as long as it takes."""
        return {"timed": shutdown_timeout, "immediate": 0}.get(self.term)


class ManagerPipe:
    """A pipe that only the manager holds open, so that its children see it go, however it goes."""

    def __init__(self) -> None:
        self.descriptor, writer = os.pipe()
        self._writer = private(os.fdopen(writer, "wb", buffering=0))

    def cut(self) -> None:
        self._writer.close()


@dataclass(frozen=True)
class Generation:
    appname: str
    behaviour: Behaviour
    application: Application
    board: Scoreboard
    services: Sequence[PeriodicTask]  # the housekeeper's chores that belong to no engine
    http: socket.socket | None  # listening; only the housekeeper accepts
    manager: int = field(default_factory=os.getpid)
    manager_pipe: ManagerPipe = field(default_factory=ManagerPipe)
    to_manager: Mailbox = field(default_factory=Mailbox)
    to_housekeeper: Mailbox = field(default_factory=Mailbox)

    def close_http(self) -> None:
        """A process that kept the port would keep it from the next pool."""
        if self.http:
            self.http.close()
