"""What the processes of one generation tell each other. Workers speak through their rows."""

import contextlib
import pickle
import socket
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jobpool.config import Config, Count

LARGEST = 1 << 20


@dataclass(frozen=True)
class ManagerState:
    """From the manager to the housekeeper."""

    config: Config
    counts: Mapping[str, Count]  # as they stand after the loader and `scale`
    wanted: Mapping[str, int]
    current: bool = False  # this generation is the pool's present one
    leaving: bool = False  # it is stopping or draining
    first_start: bool = False  # it is starting, with no earlier generation to answer meanwhile
    reports_asked: int = 0


@dataclass(frozen=True)
class StatsReport:
    """From the housekeeper: the queues' figures, and how many workers ranged groups should have."""

    figures: Mapping[str, Any]
    levels: Mapping[str, int]
    answers: int  # the `reports_asked` that stood when it began


@dataclass(frozen=True)
class LoadedCounts:
    """From the config loader: its counts, or why there are none."""

    counts: Mapping[str, Count] | None
    error: str = ""


class Mailbox:
    """Datagrams from any number of forks to one reader. None is only a ring at the door."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair(type=socket.SOCK_DGRAM)
        for end in (self.reader, self._writer):
            end.setblocking(False)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, LARGEST)
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, LARGEST)

    def post(self, message: ManagerState | StatsReport | LoadedCounts | None = None) -> bool:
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
