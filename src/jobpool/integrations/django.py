"""Django: forks open their own database connections, and each job gets what a request would."""

import contextlib
import sys
from collections.abc import AsyncIterator, Iterator
from importlib import import_module
from importlib.util import find_spec

from jobpool.config import ConfigError
from jobpool.pool.engine import Attempt
from jobpool.pool.log import log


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
