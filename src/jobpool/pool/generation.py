"""What one manager and its children have in common, and the messages that they exchange."""

import contextlib
import os
import pickle
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NoReturn, Protocol

from jobpool.config import Count
from jobpool.pool import fork_safety
from jobpool.pool.control import StatsSummary
from jobpool.pool.engine import Context, Engine, ManagerState, PeriodicTask
from jobpool.pool.processes import private
from jobpool.pool.scoreboard import Scoreboard

LARGEST = 1 << 20


@dataclass(frozen=True)
class StatsReport:
    """From the housekeeper: the stores' state, and how many workers ranged groups should have."""

    summary: StatsSummary | None  # None if it is as before
    levels: Mapping[str, int]
    answers: int  # the `reports_asked` that stood when it began


@dataclass(frozen=True)
class LoadedCounts:
    """From the config loader: its counts, or why there are none."""

    counts: Mapping[str, Count] | None
    error: str = ""


@dataclass(frozen=True)
class SidecarReady:
    """From an engine's sidecar: the start need not wait for it any longer."""

    name: str


Report = StatsReport | LoadedCounts | SidecarReady


class Mailbox:
    """Datagrams from any number of forks to one reader. None only wakes the reader."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair(type=socket.SOCK_DGRAM)
        for end in (self.reader, self._writer):
            end.setblocking(False)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, LARGEST)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, LARGEST)

    def post(self, message: ManagerState | Report | None = None) -> bool:
        """Never waits. A full box has woken its reader already, and all news is sent again."""
        try:
            self._writer.send(pickle.dumps(message))
        except OSError:
            return False
        return True

    def collect(self) -> Iterator[Any]:
        with contextlib.suppress(BlockingIOError):
            while True:
                yield pickle.loads(self.reader.recv(LARGEST))


TermMode = Literal["timed", "graceful-wait", "graceful", "immediate"]


@dataclass(frozen=True)
class Behaviour:
    """The options of the command line that the pool's processes act on."""

    term: TermMode = "timed"
    single_process_group: bool = False
    spawn_delay: float = 0
    burst: bool = False
    daemon: bool = False
    dev: bool = False

    def term_allowance(self, shutdown_timeout: float) -> float | None:
        """How long TERM lets a job go on; None is as long as it takes."""
        return {"timed": shutdown_timeout, "immediate": 0}.get(self.term)


class ManagerPipe:
    """A pipe that only the manager holds open, so that its children see it go, however it goes."""

    def __init__(self) -> None:
        self.descriptor, writer = os.pipe()
        self._writer = private(os.fdopen(writer, "wb", buffering=0))

    def close(self) -> None:
        self._writer.close()


@dataclass(frozen=True)
class Application:
    """The user's code, once it is loaded."""

    engines: Mapping[str, Engine]
    hooks: Mapping[str, Sequence[Callable[..., object]]]
    loader: tuple[Callable[[str | None], Any], float] | None  # with its period
    preloaded: bool = True  # whether forks of the process that imported it may run jobs

    def run_hooks(self, name: str, *arguments: object) -> None:
        for hook in self.hooks.get(name, ()):
            hook(*arguments)


# Makes the housekeeper's periodic tasks that belong to no engine.
Services = Callable[["Generation", Context], Sequence[PeriodicTask]]
ChildMain = Callable[["Generation"], None]


class Spawner(Protocol):
    """Where the app is not preloaded, it makes a fresh interpreter of a fork that runs its code."""

    @property
    def import_time(self) -> float:
        """How long the manager's import took."""

    def exec(self, generation: "Generation", main: ChildMain) -> NoReturn:
        """Call `main`, which must be fit to pickle, in a new interpreter in this process."""

    def import_app(self) -> Application:
        """Import the app there."""


@dataclass(frozen=True)
class Generation:
    """One manager with its children. All this is fixed before the first fork."""

    appname: str
    behaviour: Behaviour
    application: Application
    board: Scoreboard
    services: Services
    http: socket.socket | None  # listening; only the housekeeper accepts
    spawner: Spawner | None = None
    manager: int = field(default_factory=os.getpid)
    manager_pipe: ManagerPipe = field(default_factory=ManagerPipe)
    to_manager: Mailbox = field(default_factory=Mailbox)
    to_housekeeper: Mailbox = field(default_factory=Mailbox)

    def run(self, main: ChildMain) -> None:
        """Run a fork that is to call the app's code. `main` calls `with_app` before it does."""
        if self.spawner:
            self.spawner.exec(self, main)
        main(self)

    def with_app(self) -> "Generation":
        """Make the app this process's own: the inherited one, or else one that it imports."""
        if self.spawner:
            return replace(self, application=self.spawner.import_app())
        fork_safety.after_fork()
        return self

    def close_http(self) -> None:
        """A process that kept the port would keep it from the next pool."""
        if self.http:
            self.http.close()
