"""A Django project's own `rqworker` command, which may have something to do before it works."""

import contextlib
from importlib import import_module
from typing import Any, NoReturn
from unittest.mock import patch

import rq


class _Prepared(BaseException):
    """The command has come to where it would start a worker."""


def own_command() -> Any:
    """The project's subclass of django-rq's command, or None."""
    management, stock = import_module("django.core.management"), _stock_command()
    app = management.get_commands().get("rqworker", "django_rq")
    command = management.load_command_class(app, "rqworker")
    return command if isinstance(command, stock) and type(command) is not stock else None


def prepare(command: Any, queues: list[str]) -> None:
    """Run the command up to where it hands over to django-rq, or starts a worker of its own."""

    def stop(*_: object, **__: object) -> NoReturn:
        raise _Prepared

    with (
        patch.object(_stock_command(), "handle", stop),
        patch.object(rq.Worker, "work", stop),
        patch.object(rq.SimpleWorker, "work", stop),
        contextlib.suppress(_Prepared),
    ):
        import_module("django.core.management").call_command(command, *queues)


def _stock_command() -> Any:
    return import_module("django_rq.management.commands.rqworker").Command
