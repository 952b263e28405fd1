"""The stack that faulthandler writes as a process crashes, or just before it is killed."""

import faulthandler
import re
import sys
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path
from types import TracebackType
from typing import TypeVar

E = TypeVar("E", bound=BaseException)

OUR_CODE = f"{Path(__file__).parents[1]}/"
CRASH = "Fatal Python error"


_catches_crashes, _crashes_to = False, 2


def catch_crashes() -> None:
    """Call it before the app's import: a runtime such as a JVM must see its own signals first."""
    global _catches_crashes
    if not faulthandler.is_enabled():  # else the user wants the dump on standard error
        faulthandler.enable(_crashes_to)
        _catches_crashes = True


def write_crashes_to(descriptor: int) -> None:
    global _crashes_to
    _crashes_to = descriptor  # without preloading, the import is yet to come
    if _catches_crashes and faulthandler.is_enabled():
        faulthandler.enable(descriptor)  # which now changes only the file


def take_backtrace(path: Path, *, crashed: bool) -> list[str]:
    """Take the job's part of the main thread's stack, innermost first, as in a failure's record.

    If `crashed`, what an earlier `jobpool stacks` has left in the file does not count.
    """
    try:
        dump = path.read_text(errors="replace")
        path.write_bytes(b"")
    except OSError:
        return []
    dump = dump.partition(CRASH)[2] if crashed else dump
    threads = [block for block in dump.split("\n\n") if '  File "' in block]
    places = re.findall(r'File "(.*)", line (\d+) in (.*)', threads[-1] if threads else "")
    within_job = takewhile(lambda place: not _is_an_executor(place[0]), places)
    return [f"{file}:{line}:in {name}" for file, line, name in within_job if OUR_CODE not in file]


def with_backtrace(error: E, backtrace: Iterable[str]) -> E:
    """Give `error` a traceback of those places, which Sentry and `logging` read like any other."""
    traceback = None
    for file, line, name in re.findall(r"^(.*):(\d+):in (.*)$", "\n".join(backtrace), re.M):
        code = compile("frame()", file, "eval").replace(co_name=name, co_firstlineno=int(line))
        frame = eval(code, {"frame": sys._getframe}, {})
        traceback = TracebackType(traceback, frame, -1, int(line))
    return error.with_traceback(traceback)


def _is_an_executor(file: str) -> bool:
    return file.startswith(OUR_CODE) and file.endswith(("/executor.py", "/custom.py"))
