"""Noticing the imports of a worker, at no cost to a job that imports nothing new."""

import importlib
import threading
import time
from collections.abc import Callable
from typing import Any

import psutil

# Each is told of an import that is not part of another: its module, seconds and bytes.
LISTENERS: list[Callable[[str, float, int], None]] = []

_importing: set[int] = set()  # threads


def in_progress() -> bool:
    """Whether this thread is importing a module."""
    return threading.get_ident() in _importing


def watch() -> None:
    """Wrap the step that loads a module. Finders and audit hooks are not told when it ends."""
    machinery: Any = importlib._bootstrap
    load = machinery._find_and_load_unlocked

    def measured(name: str, *more: Any, **named: Any) -> Any:
        outermost = not in_progress()
        try:
            if outermost:
                _importing.add(threading.get_ident())
                began, memory = time.monotonic(), _resident_memory()
            module = load(name, *more, **named)
            if outermost:
                cost = time.monotonic() - began, max(_resident_memory() - memory, 0)
                for listener in LISTENERS:
                    listener(name, *cost)
            return module
        except BaseException as error:  # without this frame, so that a failure points at the job
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            if outermost:
                _importing.discard(threading.get_ident())

    machinery._find_and_load_unlocked = measured


def _resident_memory() -> int:
    return psutil.Process().memory_info().rss
