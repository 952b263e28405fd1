"""What the engine refuses at the start, and where Celery's versions differ."""

import contextlib
import importlib
from functools import reduce

import celery
from celery import Celery, states
from celery.backends.base import DisabledBackend
from celery.backends.rpc import RPCBackend
from celery.utils.imports import symbol_by_name
from celery.worker import strategy
from celery.worker.request import Request

from jobpool.config import ConfigError

OLDEST, FIRST_UNTRIED = (5, 3), (6, 0)
INTERNALS = {
    "celery._state": ["_set_task_join_will_block"],
    "celery.app.trace": ["build_tracer", "setup_worker_optimizations"],
    "celery.worker.state": ["REVOKES_MAX", "REVOKE_EXPIRES"],
    "kombu.transport.redis": [
        f"Channel.{name}"
        for name in ("_put", "_q_for_pri", "_get_message_priority", "_get_publish_topic")
    ],
    "kombu.serialization": ["registry._decoders"],
    "celery.worker.strategy": ["hybrid_to_proto2", "proto1_to_proto2"],
    "celery.worker.request": [
        f"Request.{name}"
        for name in ("_announce_revoked", "_context", "on_accepted", "on_timeout", "request_dict")
    ],
}


def check_version() -> None:
    installed = f"Celery {celery.__version__} is installed"
    if not OLDEST <= celery.VERSION[:2] < FIRST_UNTRIED:
        raise ConfigError(f"{installed}, but engine celery needs 5.3 or a later 5.x")
    for module, names in INTERNALS.items():
        for name in names:
            try:
                reduce(getattr, name.split("."), importlib.import_module(module))
            except (ImportError, AttributeError):
                raise ConfigError(
                    f"{installed}, and lacks {module}.{name}, which engine celery needs"
                ) from None


def check_app(app: Celery) -> None:
    """Refuse what only Celery's own consumer could do, and would else silently not happen."""
    if steps := sorted(getattr(step, "__name__", str(step)) for step in app.steps["consumer"]):
        raise ConfigError(
            f"the app has consumer bootsteps ({', '.join(steps)}), which engine celery cannot "
            "run, as it has no consumer; leave them to a `celery worker`"
        )
    for name, task in app.tasks.items():
        if symbol_by_name(task.Strategy) is not strategy.default:
            raise ConfigError(
                f"{name} has a Strategy of its own, which needs Celery's consumer; "
                "leave it to a `celery worker`"
            )


def overlooks_success(request: Request) -> bool:
    """Whether a lost task has stored its success, for which older versions do not look."""
    if hasattr(Request, "_success_was_stored") or request.ignore_result:
        return False
    backend = request.task.backend
    if isinstance(backend, DisabledBackend | RPCBackend):  # whose results cannot be looked up
        return False
    with contextlib.suppress(Exception):  # then it is treated as any lost task
        return bool(backend.get_state(request.id) == states.SUCCESS)
    return False


def timeout_reports_failure() -> bool:
    """Whether `on_timeout` sends `task_failure`, which older versions leave to `on_failure`."""
    return "task_failure" in Request.on_timeout.__code__.co_names
