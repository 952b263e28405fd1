"""A pre-forking worker pool, and a job queue on Redis."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "App",
    "BadPayload",
    "Handle",
    "Interrupt",
    "Job",
    "JobAborted",
    "JobFailed",
    "JobTimeout",
    "RedisUnavailable",
    "Retry",
    "RunningJob",
    "Shutdown",
    "Worker",
    "run",
]

if TYPE_CHECKING:
    from jobpool.cli.run import run
    from jobpool.pool.engine import Worker
    from jobpool.pool.running_jobs import Interrupt, JobAborted, JobTimeout, Shutdown
    from jobpool.queue.app import App
    from jobpool.queue.errors import BadPayload, JobFailed, RedisUnavailable, Retry
    from jobpool.queue.handle import Handle
    from jobpool.queue.job import Job, RunningJob
else:
    # On first use, so that a web server loads no pool and `jobpool health` no queue.
    _HOMES = {
        "cli.run": ("run",),
        "pool.running_jobs": ("Interrupt", "JobAborted", "JobTimeout", "Shutdown"),
        "pool.engine": ("Worker",),
        "queue.app": ("App",),
        "queue.errors": ("BadPayload", "JobFailed", "RedisUnavailable", "Retry"),
        "queue.handle": ("Handle",),
        "queue.job": ("Job", "RunningJob"),
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"jobpool.{home}"), name)
        raise AttributeError(f"module 'jobpool' has no attribute {name!r}")
