"""Waiting for, weighing and ending the processes that a trial started. Linux only."""

import ctypes
import os
import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress

import psutil

PR_SET_CHILD_SUBREAPER = 36


def holds_within(seconds: float, condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def wait_until(what: str, condition: Callable[[], object], seconds: float = 90) -> None:
    if not holds_within(seconds, condition):
        raise TimeoutError(f"waited {seconds} s until {what}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_alive(pid: int) -> bool:
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def descendants() -> list[psutil.Process]:
    return [child for child in psutil.Process().children(recursive=True) if is_alive(child.pid)]


@contextmanager
def owning_descendants() -> Iterator[None]:
    """Adopt orphans, so that nothing started inside escapes being weighed, or killed at the end."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        yield
    finally:
        kill_descendants()


def kill_descendants() -> None:
    while remaining := descendants():
        for process in remaining:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    with suppress(ChildProcessError):
        while True:
            os.wait()


def total_pss(without: Collection[int] = ()) -> float:
    """MiB of all descendants, a page that several share counting once."""
    total = 0
    for process in descendants():
        if process.pid not in without:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
    return total / 2**20


def cpu_seconds(pid: int) -> float:
    """From the process's CPU clock, as the 10 ms ticks in /proc are too coarse for idle workers."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)
