"""All that the run uses of jobpool beyond its public interface."""

import inspect

from jobpool.engines.claiming.in_flight import NEXT_TICKET
from jobpool.engines.native.checkpoints import StoppedAtCheckpoint
from jobpool.queue import scripts
from jobpool.queue.format import RESQUE


def claim_reader(worker):
    """Returns a function whose value changes with each claim that this native worker makes."""
    words = worker.record.scratch
    return lambda: words[NEXT_TICKET]


def enqueued_at():
    """Returns when the job was enqueued, in microseconds. For an around_job hook to call."""
    frame = inspect.currentframe()
    while "claimed" not in frame.f_locals:
        frame = frame.f_back
    return frame.f_locals["claimed"].payload.meta.at


def is_checkpoint(shutdown):
    return isinstance(shutdown, StoppedAtCheckpoint)


def disable_recovery():
    """Replaces the script by which housekeepers put jobs back with one that does nothing."""
    RESQUE.settle = scripts.script()


def disconnect(app):
    app.client()._close_spare_connections()
