"""The jobs that every contender runs."""

import fcntl
import gc
import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from time import monotonic, sleep

from bench.ledger import GATE, attempts, completions, ended, pid, started

REDIS_URL = os.environ["BENCH_REDIS"]


def noop(number: int, payload: object = None) -> None:
    started[number] = monotonic()
    completions[number] += 1


def echo(number: int) -> int:
    """The job whose result is kept."""
    noop(number)
    return number


def begin(number: int) -> None:
    started[number] = monotonic()
    pid[number] = os.getpid()
    attempts[number] += 1


def end(number: int) -> None:
    ended[number] = monotonic()
    completions[number] += 1


def nap(number: int, seconds: float) -> None:
    begin(number)
    sleep(seconds)
    end(number)


def hold(number: int, collect: bool) -> None:
    """Occupy a worker until the gate opens, so that every worker has to take one of these."""
    begin(number)
    with GATE.open() as gate:
        fcntl.flock(gate, fcntl.LOCK_SH)
    if collect:
        _collect_once()
    end(number)


@cache
def _collect_once() -> None:
    gc.collect()


JOBS: dict[str, Callable[..., None]] = {"noop": noop, "nap": nap, "hold": hold}

if weight := os.environ.get("BENCH_APP"):
    import_module("bench.heavy")
    if weight == "frozen":
        gc.freeze()
