"""RQ's process for each job, where the app cannot be forked: the worker runs one job and leaves."""

import inspect
import os
from typing import Any

import rq

from jobpool.engines.rq.hooks import RESERVED, Theirs


def replace_horse(rq_worker: Any) -> None:
    """Only the fork goes, so what a worker class does around it still happens."""
    if not isinstance(rq_worker, rq.SimpleWorker):
        theirs = type(rq_worker)
        rq_worker.__class__ = type(theirs.__name__, (NoHorse, theirs), {})


class NoHorse(Theirs):  # type: ignore[misc]
    """Goes in front of WorkerHooks."""

    def fork_work_horse(self, job: Any, queue: Any) -> None:
        os.environ.update(RQ_WORKER_ID=self.name, RQ_JOB_ID=job.id)  # as a horse has them
        takes_execution = "execution" in inspect.signature(rq.Worker.perform_job).parameters
        try:
            self.perform_job(job, queue, *([self.execution] if takes_execution else []))
        finally:
            self._fetcher.worker.stop()

    def monitor_work_horse(self, *_: Any, **__: Any) -> None:
        """The job has ended already."""

    def get_heartbeat_ttl(self, *more: Any, **named: Any) -> int:
        """Long enough for the whole job, as no process is free to renew it."""
        simple: Any = rq.SimpleWorker
        return int(simple.get_heartbeat_ttl(self, *more, **named)) + RESERVED
