"""Django: forks open their own database connections, and each job gets what a request would."""

import contextlib
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from jobpool.config import ConfigError
from jobpool.pool import process_state
from jobpool.pool.engine import Attempt
from jobpool.pool.log import log

# Where Django keeps the active language, time zone, script prefix and URLconf.
ACTIVATIONS = (
    ("django.utils.translation.trans_real", "_active"),
    ("django.utils.timezone", "_active"),
    ("django.urls.base", "_prefixes"),
    ("django.urls.base", "_urlconfs"),
)


def run_checks() -> None:
    """Run the system checks, as Django's commands do. They import the URLconf and so most of a
    project, which workers then share. None of them asks a database."""
    if "django.apps" not in sys.modules or not sys.modules["django.apps"].apps.ready:
        return
    found = import_module("django.core.checks").run_checks(databases=[])
    messages = [message for message in found if not message.is_silenced()]
    if errors := [str(message) for message in messages if message.is_serious()]:
        remedy = "Django's system checks fail; mend them, or list them in SILENCED_SYSTEM_CHECKS:"
        raise ConfigError("\n".join([remedy, *errors]))
    for message in messages:
        log.warning("Django's system checks say: %s", " ".join(str(message).split()))


def close_connections() -> None:
    """Before a fork: only the process that connected may close, and Django reconnects."""
    if db := sys.modules.get("django.db"):
        with contextlib.suppress(Exception):
            for connection in db.connections.all(initialized_only=True):
                connection.close()
                if hasattr(connection, "close_pool"):
                    connection.close_pool()


def watch_activations() -> None:
    """Have what a job activates restored after it, at no cost to a job that activates nothing."""
    for module, name in ACTIVATIONS if in_use() else ():
        _watch(getattr(import_module(module), name))


def _watch(local: Any) -> None:
    class WatchedLocal(type(local)):  # type: ignore[misc]
        def __setattr__(self, name: str, value: object) -> None:
            _note_change(self, name)
            super().__setattr__(name, value)

        def __delattr__(self, name: str) -> None:
            _note_change(self, name)
            super().__delattr__(name)

    object.__setattr__(local, "__class__", WatchedLocal)


def _note_change(local: object, name: str) -> None:
    """Only the main thread's values are the next job's too."""
    if process_state.job_is_running() and threading.current_thread() is threading.main_thread():
        saved = [getattr(local, name)] if hasattr(local, name) else []
        process_state.note_change(id(local), partial(_restore, local, name, *saved))


def _restore(local: object, name: str, *saved: object) -> None:
    if saved:
        setattr(local, name, *saved)
    elif hasattr(local, name):
        delattr(local, name)


def in_use() -> bool:
    return "django.db" in sys.modules and sys.modules["django.conf"].settings.configured


@contextlib.contextmanager
def around_job(attempt: Attempt) -> Iterator[None]:
    """For a plain job. An interrupt may leave a query half done, which Django would not notice."""
    db = sys.modules["django.db"]
    db.close_old_connections()
    try:
        yield
    finally:
        if attempt.interrupt:
            db.connections.close_all()
        else:
            db.close_old_connections()


@contextlib.asynccontextmanager
async def around_async_job() -> AsyncIterator[None]:
    """For an async job: a thread for its ORM calls. In the shared one, the end of one job would
    close the connection under another's cursor."""
    sync, db = import_module("asgiref.sync"), sys.modules["django.db"]
    async with sync.ThreadSensitiveContext():
        try:
            yield
        finally:
            await sync.sync_to_async(db.connections.close_all)()


def has_our_task_backend() -> bool:
    """Whether `TASKS` names it, or a subclass of it. Either imports its package."""
    tasks = getattr(sys.modules["django.conf"].settings, "TASKS", {}) if in_use() else {}
    # Before Django 6 the setting may be anybody's. If it is meant for us, the import says no.
    if tasks and (find_spec("django.tasks") or "jobpool.django." in str(tasks)):
        for backend in tasks.values():
            import_module(backend["BACKEND"].rpartition(".")[0])
    return "jobpool.django" in sys.modules
