"""What the pool does for libraries that need care around a fork or a job, one file each.

None is imported on the app's behalf: each function acts only if the app has loaded its library.
"""

from jobpool.integrations import (
    django,
    duckdb,
    files,
    gevent,
    loguru,
    multiprocessing,
    numpy,
    openmp,
    postgres,
    prometheus,
    repairs,
    sentry,
    sqlalchemy,
    sqlite,
    telemetry,
    torch,
)
from jobpool.pool import fork_safety, processes


def install() -> None:
    """Call it in the manager, once the app is imported and before its objects are frozen."""
    sqlite.note_connections()
    postgres.install()
    django.watch_activations()
    gevent.pass_on_interrupts()
    openmp.note_runtimes()
    fork_safety.BEFORE_FORK[:] = [django.close_connections, openmp.end_threads, duckdb.end_threads]
    fork_safety.BEFORE_FORK += [files.flush]
    fork_safety.AFTER_FORK[:] = [sqlite.refuse_inherited, sqlalchemy.disown_connections, numpy.seed]
    fork_safety.AFTER_FORK += [sentry.empty_inherited_queue, multiprocessing.forget_fork_server]
    fork_safety.AFTER_FORK += [torch.seed, repairs.repair]
    processes.BEFORE_EXIT[:] = [loguru.drain, files.flush, telemetry.flush]
    prometheus.share_metrics()
