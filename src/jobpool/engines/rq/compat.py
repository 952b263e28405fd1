"""Whether this RQ, and the user's classes, have the seams that the pool needs."""

import inspect
import re
from typing import Any

import rq
from rq.version import VERSION

from jobpool.config import ConfigError

RELEASE = tuple(map(int, re.findall(r"\d+", VERSION)[:2]))
OLDEST = (1, 13)
PERFORM_PERSISTS = RELEASE < (3, 1)  # `Job.perform` begins with a request of its own
WORKER_SEAMS = (
    *("work", "dequeue_job_and_maintain_ttl", "execute_job", "perform_job", "main_work_horse"),
    *("setup_work_horse_signals", "_install_signal_handlers", "_start_scheduler", "kill_horse"),
    *("handle_job_failure", "handle_exception", "handle_payload", "check_for_suspension"),
    *("reorder_queues", "run_maintenance_tasks", "subscribe", "unsubscribe", "register_death"),
    *("prepare_job_execution", "handle_job_success", "get_heartbeat_ttl"),
    "handle_work_horse_killed",
)
HANDING_OFF = {"spawn", "spawn_n", "submit", "apply_async", "Thread", "Greenlet"}
OVERLAPS = "hands jobs to threads or greenlets; use rq.Worker or rq.SimpleWorker and a higher count"


def unhookable(reason: str) -> ConfigError:
    return ConfigError(
        f"jobpool cannot keep jobs safe with RQ {VERSION} and these classes: {reason}. "
        "It is tested with RQ 1.13, 2.10 and 3.1"
    )


def require_hookable(worker_class: Any, queue_class: Any) -> None:
    if RELEASE < OLDEST:
        raise unhookable("that version is too old")
    for owner, seams in ((worker_class, WORKER_SEAMS), (queue_class, ("dequeue_any", "lpop"))):
        if not inspect.isclass(owner):
            raise ConfigError(f"{owner!r} is not a class")
        if missing := [name for name in seams if not hasattr(owner, name)]:
            raise unhookable(f"{owner.__name__} has no method {missing[0]}")
    for name in ("lpop", "lmove"):
        if getattr(getattr(queue_class, name, rq.Queue), "__module__", "") != rq.Queue.__module__:
            raise unhookable(f"{queue_class.__name__} has its own {name}, which the pool replaces")
    # The usual gevent and thread-pool workers. Others give themselves away at their first job.
    mentions = set(inspect.unwrap(worker_class.execute_job).__code__.co_names)
    if "perform_job" in mentions and mentions & HANDING_OFF:
        raise unhookable(f"{worker_class.__name__} {OVERLAPS}")
    if issubclass(worker_class, getattr(rq.worker, "SpawnWorker", ())):
        raise unhookable("a SpawnWorker's jobs run out of the pool's reach; use rq.Worker")
