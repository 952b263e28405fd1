"""The control socket: one line of JSON each way. Releases ignore fields that they do not know."""

import json
import socket
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct


class Refused(Exception):
    """A request or a start that failed, with the exit status that says how."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class Waits(Struct):
    """Percentiles of the seconds that a queue's recent jobs have waited."""

    p50: float | None = None
    p90: float | None = None
    p99: float | None = None
    lower_bound: bool = False


class QueueSummary(Struct):
    """A queue as the housekeeper last saw it; see QueueStats."""

    name: str
    engine: str
    waiting: int
    oldest: float | None
    lower_bound: bool
    waits: Waits | None
    limited: int = 0
    limits: tuple[str, ...] = ()


class StatsSummary(Struct):
    """All engines' stores as the housekeeper last saw them."""

    queues: list[QueueSummary] = []
    queues_left_out: int = 0
    delayed: int | None = None
    failed: int | None = None
    errors: dict[str, str] = {}  # by engine
    problems: list[str] = []
    pauses: list[str] = []
    all_paused: bool = False


class GroupDescription(Struct):
    """A group's counts, and its failures to start."""

    min: int
    max: int
    wanted: int
    ready: int
    engine: str
    scaled: bool
    deaths: int
    failures: int
    cause: str | None


class Description(Struct):
    """The answer to `describe`: what only the manager knows. Workers are on the scoreboard."""

    pid: int
    phase: str = "starting"
    housekeeper: int | None = None
    generation: int | None = None
    appname: str | None = None
    environment: str | None = None
    paused: bool = False
    dormant: bool = False
    uptime: float | None = None
    loader_error: str | None = None
    sidecar_problems: list[str] = []
    log_dropped: int = 0
    log_stopped: bool = False
    import_time: float = 0  # which each worker spends on the app, unless that is preloaded
    groups: dict[str, GroupDescription] = {}
    stats: StatsSummary | None = msgspec.field(default=None, name="figures")
    stats_age: float = msgspec.field(default=0, name="figures_age")


class AppInfo(Struct):
    """The answer to `store`: what commands need to reach the app's jobs without importing it."""

    redis: str
    namespace: str
    jobs: dict[str, dict[str, Any]]  # by name, the options of an enqueue


def line(message: object) -> bytes:
    return json.dumps(msgspec.to_builtins(message)).encode() + b"\n"


def connect(path: Path, timeout: float | None) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    return connection


def ask(path: Path, command: str, timeout: float | None = 10, **arguments: Any) -> dict[str, Any]:
    """Raises OSError if no manager answers, and Refused if it says no."""
    with connect(path, timeout) as connection:
        connection.sendall(line({"command": command, **arguments}))
        return read_answer(connection)


def read_answer(connection: socket.socket) -> dict[str, Any]:
    with connection.makefile("rb") as stream:
        text = stream.readline()
    if not text.endswith(b"\n"):
        raise ConnectionAbortedError("the manager ended without an answer; see the pool's log")
    answer: dict[str, Any] = json.loads(text)
    if "moved" in answer:
        raise ConnectionResetError("another manager has taken over; ask that one")
    if "error" in answer:
        raise Refused(answer["error"], answer["status"])
    return answer
