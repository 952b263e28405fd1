"""Each feature of jobpool through the interface that users call.

The subject is "small" or "large", which is ten times as much. Labels give both sizes.
"""

from bench.suites.wide.cli import commands, imports, status
from bench.suites.wide.dashboard import dashboard
from bench.suites.wide.features import (
    batches,
    coroutines,
    delays,
    limit_keys,
    limits,
    results,
    retries,
    unique,
)
from bench.suites.wide.pools import (
    fork_per_job,
    jobs_1ms,
    jobs_50ms,
    long_in_prefetch,
    network,
    payloads,
    queues,
    records,
    workers,
)

__all__ = [
    "batches",
    "commands",
    "coroutines",
    "dashboard",
    "delays",
    "fork_per_job",
    "imports",
    "jobs_1ms",
    "jobs_50ms",
    "limit_keys",
    "limits",
    "long_in_prefetch",
    "network",
    "payloads",
    "queues",
    "records",
    "results",
    "retries",
    "status",
    "unique",
    "workers",
]
