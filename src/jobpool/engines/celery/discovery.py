"""Finding the Celery app that the `app` setting leads to."""

import contextlib
import importlib
from collections.abc import Sequence

from celery import Celery
from celery.app.utils import find_app

from jobpool.config import ConfigError


def celery_app(targets: Sequence[str]) -> Celery:
    """Each target is looked into as `celery --app` would."""
    apps = list(dict.fromkeys(filter(None, map(_app_in, targets))))
    if len(apps) != 1:
        how_many = "several Celery apps" if apps else "no Celery app"
        raise ConfigError(f"{', '.join(targets)} has {how_many}; write `app: proj.celery:app`")
    return apps[0]


def _app_in(target: str) -> Celery | None:
    name, _, attribute = target.partition(":")
    app = None
    if attribute:
        app = getattr(importlib.import_module(name), attribute, None)
    else:
        with contextlib.suppress(AttributeError, ModuleNotFoundError):  # the default may not exist
            app = find_app(name)
    return app if isinstance(app, Celery) else None
