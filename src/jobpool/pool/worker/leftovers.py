"""Setting a worker up to notice what its jobs import, change and start."""

import sys
from collections.abc import Sequence

from jobpool.pool import imports, process_state
from jobpool.pool.notes import LateImport, Notes
from jobpool.pool.running_jobs import RunningJobs
from jobpool.pool.spawned_work import SpawnedWork
from jobpool.pool.worker import tracking

SHORTEST_NOTED = 0.002


def watch(jobs: RunningJobs, notes: Notes, app: Sequence[str]) -> None:
    """`app` is the setting. The processes that the worker forks for jobs inherit all this."""
    preloaded = [target for target in app if target.partition(":")[0] in sys.modules]

    def note_import(module: str, seconds: float, memory: int) -> None:
        if jobs and seconds >= SHORTEST_NOTED and not notes.has(LateImport, module):
            notes.write(module, LateImport(module, seconds, memory, preloaded))

    imports.LISTENERS.append(note_import)
    imports.watch()
    process_state.job_is_running = jobs.__bool__
    SpawnedWork.of_plain_job = jobs.work_of_plain_job
    tracking.install()
