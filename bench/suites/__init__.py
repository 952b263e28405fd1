"""What is measured, and on what.

A suite is a module and each of its measures a function there, which takes a subject (a column of
the suite's table) and returns figures (its rows).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bench.contenders import CONTENDERS, LIMIT, RELEASED
from bench.results import OURS

# (label, unit): value, or None if the awaited event never came. Only of a rate is more better.
Stats = dict[tuple[str, str], float | None]


class Measure(NamedTuple):
    subjects: Sequence[str]
    slow_after: float = 12  # seconds; a slower trial is not repeated, unless of the best peer
    once: bool = False  # whatever the rounds


class Suite(NamedTuple):
    summary: str
    rounds: int
    measures: dict[str, Measure]


QUEUES = [name for name in CONTENDERS if name not in (LIMIT, RELEASED, "bullmq")]  # in Python
PRELOADING = [name for name, entry in CONTENDERS.items() if entry.preloads]
FEATURES = [
    *("jobs_1ms", "jobs_50ms", "long_in_prefetch", "payloads", "records", "network", "queues"),
    *("workers", "retries", "delays", "unique", "results", "coroutines", "fork_per_job"),
    *("limits", "limit_keys", "batches", "status", "dashboard", "commands", "imports"),
]
BESIDE = {
    **dict.fromkeys(["throughput", "pickup", "heavy", "at_rest"], RELEASED),
    "results": "bullmq",
    "single": "a bare socket",
    "aenqueue": "enqueue",
    "records": "msgspec and RPUSH",
    "empty_queues": "among 3",
    "rq_engine": "rq worker-pool",
    **dict.fromkeys(["celery_late", "celery_early", "celery_heavy"], "celery"),
}
SLOW_RATIOS = ("heavy", "at_rest", "empty_queues", "celery_heavy")

DEFAULT_SUITES = ("peers", "ratios")
SUITES = {
    "peers": Suite(
        "jobpool beside the other job queues (about 15 minutes)",
        rounds=3,
        measures={
            "throughput": Measure([*QUEUES, "bullmq"]),
            "pickup": Measure([*QUEUES, LIMIT]),
            "pickup32": Measure([*QUEUES, LIMIT]),
            "enqueue": Measure([*QUEUES, "bullmq"]),
            "heavy": Measure([*QUEUES, LIMIT]),
            "frozen": Measure(PRELOADING),
            "recovery": Measure(QUEUES, slow_after=7),
            "idle": Measure(QUEUES),
        },
    ),
    "ratios": Suite(
        "paths of jobpool, each beside what it is held to (about 5 minutes)",
        rounds=3,
        measures={
            measure: Measure([OURS, beside], math.inf, once=measure in SLOW_RATIOS)
            for measure, beside in BESIDE.items()
        },
    ),
    "wide": Suite(
        "each feature of jobpool, small and ten times as large (about 4 minutes)",
        rounds=2,
        measures=dict.fromkeys(FEATURES, Measure(["small", "large"])),
    ),
    "deploy": Suite(
        "a loaded jobpool through each kind of deploy (about 2 minutes)",
        rounds=3,
        measures=dict.fromkeys(
            ["half_load", "overload", "memory"], Measure(["HUP", "hot-swap", "swap"])
        ),
    ),
}
