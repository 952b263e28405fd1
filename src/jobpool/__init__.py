"""A pre-forking worker pool, and a job queue on Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "App",
    "BadPayload",
    "Batch",
    "BatchError",
    "BatchStatus",
    "Fail",
    "Failure",
    "Fleet",
    "Handle",
    "Interrupt",
    "Job",
    "JobAborted",
    "JobCancelled",
    "JobFailed",
    "JobStatus",
    "JobTimeout",
    "Limit",
    "NewJob",
    "RedisUnavailable",
    "Retry",
    "RunningJob",
    "Shutdown",
    "Snooze",
    "Worker",
    "current_job",
    "run",
]

if TYPE_CHECKING:
    from jobpool.cli.run import run
    from jobpool.fleet import Fleet
    from jobpool.pool.engine import Worker
    from jobpool.pool.running_jobs import Interrupt, JobAborted, JobCancelled, JobTimeout, Shutdown
    from jobpool.queue.app import App
    from jobpool.queue.batch_status import BatchStatus
    from jobpool.queue.batches import Batch
    from jobpool.queue.enqueuer import NewJob
    from jobpool.queue.errors import (
        BadPayload,
        BatchError,
        Fail,
        JobFailed,
        RedisUnavailable,
        Retry,
        Snooze,
    )
    from jobpool.queue.failure import Failure
    from jobpool.queue.handle import Handle
    from jobpool.queue.job import Job
    from jobpool.queue.limit import Limit
    from jobpool.queue.running_job import RunningJob, current_job
    from jobpool.queue.status import JobStatus
else:
    # On first use, so that a web server loads no pool and `jobpool health` no queue.
    _HOMES = {
        "cli.run": ("run",),
        "fleet": ("Fleet",),
        "pool.running_jobs": ("Interrupt", "JobAborted", "JobCancelled", "JobTimeout", "Shutdown"),
        "pool.engine": ("Worker",),
        "queue.app": ("App",),
        "queue.batch_status": ("BatchStatus",),
        "queue.batches": ("Batch",),
        "queue.enqueuer": ("NewJob",),
        "queue.errors": (
            "BadPayload",
            "BatchError",
            "Fail",
            "JobFailed",
            "RedisUnavailable",
            "Retry",
            "Snooze",
        ),
        "queue.failure": ("Failure",),
        "queue.handle": ("Handle",),
        "queue.status": ("JobStatus",),
        "queue.job": ("Job",),
        "queue.limit": ("Limit",),
        "queue.running_job": ("RunningJob", "current_job"),
    }

    def __getattr__(name: str) -> object:
        if name == "testing":
            return import_module("jobpool.testing")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"jobpool.{home}"), name)
        raise AttributeError(f"module 'jobpool' has no attribute {name!r}")
