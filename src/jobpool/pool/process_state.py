"""Undoing what a job has changed for its whole process, such as the working directory.

The functions that make such changes are wrapped, so a job that calls none pays nothing. Reading the
state after each job would slow a tiny one, and an audit hook would slow every call of `id`.

`os.environ` is left alone, like globals: a client that is made on first use sets its variables
once, and later jobs rely on them.
"""

import contextlib
import decimal
import functools
import locale
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from jobpool.pool import imports

Undo = Callable[[], object]
# Given a setter's arguments: what it is about to change, and how to bring that back.
Save = Callable[..., tuple[Hashable, Undo]]

changes: dict[Hashable, Undo] = {}
job_is_running: Callable[[], bool] = bool  # a worker replaces this

_umask, _setlocale, _getcontext = os.umask, locale.setlocale, decimal.getcontext


@functools.cache
def watch() -> None:
    """Call it before the app is imported, which may say `from os import chdir`."""
    setters: list[tuple[Any, tuple[str, ...], Save]] = [
        (os, ("chdir", "fchdir"), _saver(os.getcwd, os.chdir)),
        (os, ("umask",), _saver(_read_umask, os.umask)),
        (os, ("putenv", "unsetenv"), _save_time_zone),  # which os.environ calls
        (locale, ("setlocale",), _saver(*[partial(_setlocale, locale.LC_ALL)] * 2)),
        (
            socket,
            ("setdefaulttimeout",),
            _saver(socket.getdefaulttimeout, socket.setdefaulttimeout),
        ),
        (sys, ("setrecursionlimit",), _saver(sys.getrecursionlimit, sys.setrecursionlimit)),
        # A decimal context is changed in place, by whoever has got it.
        (decimal, ("getcontext", "setcontext"), _save_decimal_context),
    ]
    for module, names, save in setters:
        for name in names:
            original, setter = getattr(module, name), _Setter(module, name, save)
            setattr(module, name, setter)
            if original in os.supports_fd:
                os.supports_fd.add(setter)


def note_change(what: Hashable, undo: Undo) -> None:
    """Call it while a job is running, before the change."""
    if imports.in_progress():  # a module sets itself up only once, so that stays
        changes.pop(what, None)
    else:
        changes.setdefault(what, undo)


def restore() -> None:
    """Call it when no job is running."""
    while changes:
        with contextlib.suppress(OSError):  # the directory is gone
            changes.popitem()[1]()


class _Setter:
    """A function that first saves what it changes. Like a built-in one, it binds to no instance."""

    def __init__(self, module: Any, name: str, save: Save) -> None:
        self._set, self._save, self._name = getattr(module, name), save, name
        functools.update_wrapper(self, self._set)
        self.__module__ = module.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if job_is_running():
            with contextlib.suppress(OSError, TypeError):  # the call itself reports bad arguments
                note_change(*self._save(*args, **kwargs))
        return self._set(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


def _saver(read: Callable[[], Any], write: Callable[[Any], object]) -> Save:
    return lambda *_, **__: (read, partial(write, read()))


def _read_umask() -> int:
    _umask(mask := _umask(0o077))
    return mask


def _save_time_zone(variable: str | bytes, *_: object) -> tuple[Hashable, Undo]:
    if os.fsdecode(variable) != "TZ":
        return None, bool
    zone = os.environ.get("TZ")

    def undo() -> None:
        if zone is None:
            os.environ.pop("TZ", None)
        else:
            os.environ["TZ"] = zone
        time.tzset()

    return "time zone", undo


def _save_decimal_context(*_: object) -> tuple[Hashable, Undo]:
    """Only the main thread's context is the next job's too."""
    if threading.current_thread() is not threading.main_thread():
        return None, bool
    context = _getcontext()
    saved = context.copy()

    def undo() -> None:
        for field in ("prec", "rounding", "Emin", "Emax", "capitals", "clamp", "flags", "traps"):
            setattr(context, field, getattr(saved, field))  # in place, for tasks share the object
        decimal.setcontext(context)

    return "decimal", undo
