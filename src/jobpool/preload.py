"""Loading the user's app once, in the manager, for all workers to share."""

import gc
import importlib.util
import os
import sys
import traceback
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from jobpool import integrations
from jobpool.config import DEFAULT_NAMESPACE, Config, ConfigError, Settings, load, redact
from jobpool.config.paths import absolute_url
from jobpool.engines.claiming.in_flight import is_sibling
from jobpool.engines.custom import CustomEngine
from jobpool.engines.native.engine import NativeEngine
from jobpool.integrations import django, prometheus, random, repairs, telemetry, unforkable
from jobpool.pool import process_state, stack_dump
from jobpool.pool.control import Refused
from jobpool.pool.engine import Engine, SpawnedWork, Worker
from jobpool.pool.generation import Application
from jobpool.pool.log import log
from jobpool.queue import celery, handle
from jobpool.queue.app import App
from jobpool.queue.client import Client
from jobpool.queue.registration import check_outermost

MODULES = {"rq": "rq", "django-rq": "django_rq", "celery": "celery"}
NOT_THE_APPS = (f"{Path(__file__).parent}/", "<frozen", str(importlib.__file__))


def import_app(config: Config, given: App | None = None, *, is_start: bool = False) -> App:
    """The App that the `app` setting leads to. Where there is none, an empty one.

    `is_start` says that a pool is about to use the Redis that `config` names.
    """
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    variables = dict(os.environ)
    if os.environ.get("DJANGO_SETTINGS_MODULE"):
        importlib.import_module("django").setup()
    targets, has_tasks = config.settings.app, django.has_our_task_backend()
    if targets == Settings().app and (given or has_tasks or "native" not in engines_in_use(config)):
        targets = () if given or not _exists(targets[0]) else targets
    has_celery = "celery" in engines_in_use(config)
    found = [app for target in targets for app in _apps_in(target, or_celery=has_celery)]
    app = given or _the_only(found, targets)
    if has_tasks:
        from jobpool.django.pool import with_tasks

        app = with_tasks(app)
    if is_start and os.environ != variables:
        _refuse_another_store(app, config)
    if has_celery and not (app.jobs or app.redis) and "native" not in engines_in_use(config):
        _use_celerys_broker(app, config)
    else:
        _agree_on_redis(app, config.settings)
    return app


def preload(
    config: Config, given: App | None = None, *, will_fork: bool = True
) -> tuple[App, Application]:
    """Import the app and make its engines. Raises ConfigError or Refused."""
    try:
        app, application = _preload(config, given, will_fork)
    except ConfigError:
        config.require_workers()  # the likelier cause, with no app to bring a loader
        raise
    except (Exception, SystemExit) as error:
        raise Refused(f"the app did not load:\n{traceback_of(error)}") from None
    if not app.loader:
        config.require_workers()
    return app, application


def traceback_of(error: BaseException) -> str:
    """Without the frames that lead into the app, if it got that far."""
    frames = traceback.extract_tb(error.__traceback__)
    the_apps = [frame for frame in frames if not frame.filename.startswith(NOT_THE_APPS)]
    lines = [*traceback.format_list(the_apps or frames), *traceback.format_exception_only(error)]
    return redact("".join(lines).rstrip())


def _preload(config: Config, given: App | None, will_fork: bool) -> tuple[App, Application]:
    # A collection writes to every object it looks at, which would copy the heap into each worker.
    gc.disable()
    try:
        if not given:
            stack_dump.catch_crashes()
        process_state.watch()
        imported_before = set(sys.modules)
        with random.noting_seeds(), prometheus.refusing_own_server():
            app = import_app(config, given, is_start=will_fork)
            django.run_checks()
        names = engines_in_use(config, app)
        engines = {name: _engine(name, app, config, fleet_client(app, names)) for name in names}
        app.hooks["after_fork"][:0] = _show_result_waits, repairs.reconnect
        modules = {job.__module__ for job in app.jobs.values()}
        named = {target.partition(":")[0] for target in config.settings.app}
        app.hooks["after_fork"].append(unforkable.look_after_hooks)
        app.hooks["after_fork"].append(lambda _: telemetry.start(modules | named))
        application = Application(engines, app.hooks, app.loader)
        with random.noting_seeds():
            application.run_hooks("before_fork")
        if will_fork:
            random.warn_of_unwatched(imported_before & modules)
            repairs.prepare()
        integrations.install()
        gc.freeze()
    finally:
        gc.enable()
    if not _may_preload(config.settings, given):
        return app, replace(application, preloaded=False)
    if threads := repairs.lost_threads():
        advice = "they do not run in the workers; start them in an after_fork hook"
        log.warning("the app started threads at import (%s): %s", ", ".join(threads), advice)
    return app, application


def _may_preload(settings: Settings, given: App | None) -> bool:
    """As stated; or else unless the import has left a library at work that no fork can use."""
    remedy = 'a worker cannot import an App that `run` was given; name it, as in run("jobs")'
    if settings.preload is False and given:
        raise ConfigError(f"`preload` is off, but {remedy}")
    if settings.preload is not None:
        return settings.preload
    if not (libraries := " and ".join(unforkable.libraries_at_work())):
        return True
    cause = f"the import has started threads of {libraries}, which do not survive a fork"
    if given:
        raise ConfigError(f"{cause}, and {remedy}, or state `preload: true` if no job uses them")
    log.warning("%s, so each worker imports the app for itself, as with `preload: false`", cause)
    return False


def engines_in_use(config: Config, app: App | None = None) -> list[str]:
    """All that a reload could give a group, but for a native default with no job to run."""
    groups = [*map(config.group, config.counts), *config.groups.values()]
    if not groups or config.defaults.engine != "native" or (app and app.jobs):
        groups.append(config.defaults)
    return list(dict.fromkeys(group.engine for group in groups))


def fleet_client(app: App, engines: Collection[str]) -> Client | None:
    """Where a pool publishes itself and finds pauses.

    The default address is a guess, and no place for a pool that keeps no job there.
    """
    is_stated = app.redis or os.environ.get("REDIS_URL")
    return app.client() if is_stated or "native" in engines else None


def _show_result_waits(worker: Worker) -> None:
    """Let the pool see a job's waits for results, in which all its workers might deadlock."""
    # Async jobs share a worker, and are told apart by their SpawnedWork.
    handle.around_wait = lambda queue: worker.jobs.awaiting_result(SpawnedWork.current(), queue)

    def on_running(name: str) -> None:
        if not is_sibling(name, worker.record):
            worker.jobs.result_is_coming()

    handle.on_running = on_running


def _engine(name: str, app: App, config: Config, home: Client | None) -> Engine:
    if name == "native":
        if not app.jobs:
            modules = ", ".join(config.settings.app)
            raise ConfigError(f"{modules} registers no job; use @app.job there, or set `app`")
        _check_jobs(app, config.settings)
        return NativeEngine(app)
    if name not in MODULES:
        return CustomEngine(name, home)
    _require(name)
    if name == "celery":
        from jobpool.engines.celery.engine import CeleryEngine

        return CeleryEngine(config, home)
    from jobpool.engines.rq.engine import RqEngine

    return RqEngine(name, config, app.redis, home)


def _require(engine: str) -> None:
    if not _exists(MODULES[engine]):
        raise ConfigError(f"engine {engine} is not installed; run: pip install {engine}")


def _use_celerys_broker(app: App, config: Config) -> None:
    """With no native job, all that the pool and its commands keep in Redis lies there."""
    _require("celery")
    from jobpool.engines.celery.broker import Broker
    from jobpool.engines.celery.discovery import celery_app

    broker = Broker.of(celery_app(config.settings.app))
    key_prefix = broker.namespace.removesuffix(celery.NAMESPACE)
    app.redis = broker.url
    app.namespace = config.settings.namespace or key_prefix + DEFAULT_NAMESPACE


def _check_jobs(app: App, settings: Settings) -> None:
    """Refuse jobs that would be unknown to the workers, or run there without a decorator."""
    for job in app.jobs.values():
        check_outermost(job)
        _ = job.signature.converters  # made once, for all workers to share
    if any(":" in target for target in settings.app):
        return
    for other in App.instances:
        same_store = other.redis in (None, app.redis) and other.namespace in (None, app.namespace)
        if same_store and (missed := sorted(other.jobs.keys() - app.jobs.keys())):
            raise ConfigError(
                f"{missed[0]} is on a second App, so no worker would know it; register all jobs "
                "on one App or, if another pool serves it, name this pool's as module:attribute"
            )


def _exists(module: str) -> bool:
    return importlib.util.find_spec(module) is not None


def _apps_in(target: str, *, or_celery: bool) -> list[App]:
    name, _, attribute = target.partition(":")
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        fix = "name your module with --app, or `app:` under `settings:`"
        raise ConfigError(
            f"no module named {name!r} in {os.getcwd()} or installed; {fix}"
        ) from None
    if not attribute:
        # Not isinstance, which would wake lazy objects such as Django's settings.
        return [value for value in vars(module).values() if issubclass(type(value), App)]
    app = getattr(module, attribute, None)
    if not (isinstance(app, App) or or_celery):
        is_celery = type(app).__module__.startswith("celery.")
        raise ConfigError(f"{target} is not a jobpool.App" + "; set `engine: celery`" * is_celery)
    return [app] if isinstance(app, App) else []


def _the_only(found: Sequence[App], targets: Sequence[str]) -> App:
    apps = list(dict.fromkeys(found))
    with_jobs = [app for app in apps if app.jobs]
    if len(with_jobs) > 1:
        raise ConfigError(f"{', '.join(targets)} has several Apps; name one as module:attribute")
    return (with_jobs or apps or [App()])[0]


def _refuse_another_store(app: App, config: Config) -> None:
    """Producers read the variables after the app's import, and the pool before it."""
    try:
        now = load(str(config.path) if config.path else None, config.environment).settings
    except ConfigError:  # the file has been changed since it was read
        return
    for name in ("redis", "namespace"):
        before, after = getattr(config.settings, name), getattr(now, name)
        if before and not getattr(app, name) and absolute_url(before) != absolute_url(after or ""):
            raise ConfigError(
                f"importing the app changes the setting `{name}` from {before} to {after}, "
                "so jobs would wait where no worker looks; if it loads a .env file, "
                "set those variables before the pool starts, as with `dotenv run jobpool`"
            )


def _agree_on_redis(app: App, settings: Settings) -> None:
    for name in ("redis", "namespace"):
        own, stated = getattr(app, name), getattr(settings, name)
        if own and stated and absolute_url(own) != absolute_url(stated):
            raise ConfigError(
                f"the app says App({name}={own!r}) but the pool is given {stated!r}, "
                "so jobs would wait where no worker looks; remove one of the two"
            )
        setattr(app, name, own or stated)
