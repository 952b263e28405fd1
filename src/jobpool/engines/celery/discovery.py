"""Finding the Celery app that the `app` setting leads to, and the queues that it names."""

import contextlib
import importlib
from collections.abc import Mapping, Sequence

from celery import Celery
from celery.app.utils import find_app
from celery.utils.functional import maybe_list

from jobpool.config import ConfigError


def celery_app(targets: Sequence[str]) -> Celery:
    """Each target is looked into as `celery --app` would."""
    apps = list(dict.fromkeys(filter(None, map(_app_in, targets))))
    if len(apps) != 1:
        how_many = "several Celery apps" if apps else "no Celery app"
        raise ConfigError(f"{', '.join(targets)} has {how_many}; write `app: proj.celery:app`")
    return apps[0]


def queues_of(app: Celery) -> set[str]:
    """Those that its settings and tasks name. A router function may choose others."""
    tables = [each for each in maybe_list(app.conf.task_routes) or () if isinstance(each, Mapping)]
    routes = [route for table in tables for route in table.values()]
    named = [route.get("queue") if isinstance(route, Mapping) else route for route in routes]
    named += [getattr(task, "queue", None) for task in app.tasks.values()]
    return {*app.amqp.queues, *(str(getattr(each, "name", each)) for each in named if each)}


def _app_in(target: str) -> Celery | None:
    name, _, attribute = target.partition(":")
    app = None
    if attribute:
        app = getattr(importlib.import_module(name), attribute, None)
    else:
        with contextlib.suppress(AttributeError):
            app = find_app(name)
    return app if isinstance(app, Celery) else None
