"""The jobs' side of the journal. Runs in the workers."""

import asyncio
import contextlib
import os
import time
from contextvars import ContextVar

from rq.timeouts import JobTimeoutException

import jobpool
from chaos import internals
from chaos.journal import Run, Sign, Worker, pack

SIGN_EVERY = 0.02

_run = ContextVar("run")
_journal = _worker = _read_claim = None


def start(journal, pool, worker):
    global _journal, _worker, _read_claim
    _journal = os.open(journal, os.O_WRONLY | os.O_APPEND)
    _worker = Worker(pool, worker.group, worker.pid, time.monotonic())
    _read_claim = internals.claim_reader(worker)


@contextlib.contextmanager
def recording(number, *, attempt, claim=None, cursor=0):
    """Writes down the start of a run, and how it ends."""
    now, claim = time.monotonic(), _read_claim() if claim is None else claim
    _run.set(
        Run(number, _worker, os.getpid(), claim, now, now, Sign.ALIVE, attempt, cursor, cursor)
    )
    try:
        _write(Sign.ALIVE)
        yield
        _write(Sign.FINISHED)
    except jobpool.Shutdown as error:
        _write(Sign.AT_CHECKPOINT if internals.is_checkpoint(error) else Sign.INTERRUPTED)
        raise
    except (jobpool.JobTimeout, JobTimeoutException):
        _write(Sign.TIMED_OUT)
        raise
    except Exception:
        _write(Sign.RAISED)
        raise


def attempt():
    return _run.get().attempt


def reached(step):
    _run.get().step = step
    _write(Sign.ALIVE)


def work(seconds):
    for pause in _pauses(seconds):
        time.sleep(pause)


async def awork(seconds):
    for pause in _pauses(seconds):
        await asyncio.sleep(pause)


def _pauses(seconds):
    """Yields pauses that add up to `seconds`, and writes a sign of life after each."""
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        yield min(left, SIGN_EVERY)
        _write(Sign.ALIVE)


def _write(sign):
    run = _run.get()
    run.sign, run.last_seen = sign, time.monotonic()
    os.write(_journal, pack(run))
