"""Loading the app, and with it all that a generation of workers will share."""

import importlib
import os
import traceback
from collections.abc import Sequence
from pathlib import Path

from jobpool.config import Config, ConfigError, redact
from jobpool.config.paths import embedded_dir
from jobpool.daemon.options import Options, Selection
from jobpool.daemon.port import http_listener
from jobpool.daemon.premises import Premises
from jobpool.daemon.release import pin_release
from jobpool.engines.application import preload
from jobpool.pool.control import Refused
from jobpool.pool.engine import Application, PeriodicTask
from jobpool.pool.generation import Behaviour, Generation
from jobpool.queue.app import App

SHARED_VARIABLES = ("JOBPOOL_CONFIG", "JOBPOOL_ENV", "JOBPOOL_REDIS")
NOT_THE_APPS = (f"{Path(__file__).parents[1]}/", "<frozen", str(importlib.__file__))


def load_generation(
    options: Options,
    config: Config,
    premises: Premises,
    periodic_tasks: Sequence[PeriodicTask],
    given: App | None,
) -> Generation:
    settings = config.settings
    pin_release()
    share_with_producers(options, config)
    if settings.redis:
        premises.use_redis(settings.redis)  # first, since an app may enqueue as it is imported
    app, application = load_app(config, given)
    store = app.client()
    premises.use_redis(store.url)
    jobs = {name: {"queue": j.queue, "keep_result": j.keep_result} for name, j in app.jobs.items()}
    premises.store = {
        "redis": _from_anywhere(store.url),
        "namespace": store.namespace,
        "jobs": jobs,
    }
    if premises.embedded:
        periodic_tasks = [*periodic_tasks, premises.embedded.keeping_the_embedded_server_up]
    http = http_listener(settings.http, premises.run_dir) if settings.http else None
    appname = premises.identity.appname
    return Generation(
        appname, _behaviour(options), application, premises.board, periodic_tasks, http
    )


def traceback_of(error: BaseException) -> str:
    """Without the frames that lead into the app, if it got that far."""
    frames = traceback.extract_tb(error.__traceback__)
    the_apps = [frame for frame in frames if not frame.filename.startswith(NOT_THE_APPS)]
    lines = [*traceback.format_list(the_apps or frames), *traceback.format_exception_only(error)]
    return redact("".join(lines).rstrip())


def load_app(config: Config, given: App | None = None) -> tuple[App, Application]:
    try:
        app, application = preload(config, given)
    except ConfigError:
        config.require_workers()  # the likelier cause, with no app to bring a loader
        raise
    except (Exception, SystemExit) as error:
        raise Refused(f"the app did not load:\n{traceback_of(error)}") from None
    if not app.loader:
        config.require_workers()
    return app, application


def share_with_producers(selection: Selection, config: Config) -> None:
    """So that every App in the pool, or in a program that a job runs, finds the pool's Redis."""
    redis = selection.redis and _from_anywhere(selection.redis)
    shared = zip(SHARED_VARIABLES, (config.path, config.environment, redis), strict=True)
    os.environ.update({name: str(value) for name, value in shared if value})


def _behaviour(options: Options) -> Behaviour:
    return Behaviour(
        term=options.term,
        single_process_group=options.single_process_group,
        spawn_delay=options.spawn_delay / 1000,
        burst=options.burst,
        daemon=options.daemon,
    )


def _from_anywhere(url: str) -> str:
    directory = embedded_dir(url)
    return f"embedded:{directory}" if directory else url
