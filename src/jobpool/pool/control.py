"""The client's side of the control socket: one line of JSON each way."""

import json
import socket
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any


class Refused(Exception):
    """A request or a start that failed, with the exit status that says how."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def line(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


def known_fields(record: type[Any], message: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a message that a dataclass takes. A later release may have sent more."""
    return {field.name: message[field.name] for field in fields(record) if field.name in message}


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
