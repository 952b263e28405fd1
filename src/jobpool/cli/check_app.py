"""For `check`: the app and its stores as a pool would meet them, but with no worker forked."""

import contextlib
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

import click

from jobpool.cli.target import start_if_embedded
from jobpool.config import Config, ConfigError, parse_counts
from jobpool.config.errors import located
from jobpool.daemon.boot_guard import within
from jobpool.daemon.options import Selection
from jobpool.monitor.status import served_by
from jobpool.pool.control import Refused
from jobpool.pool.generation import Application
from jobpool.preload import import_app, preload, traceback_of
from jobpool.queue.admin import Admin
from jobpool.queue.app import App

SCAN_TIME = 0.2


@dataclass
class Unserved:
    """A queue that no group serves, though it has jobs or the app's `jobs` would go there."""

    name: str
    engine: str
    waiting: int
    jobs: list[str]


@dataclass
class LoadReport:
    """What `check --load` adds to the config."""

    jobs: list[str]
    unserved: list[Unserved]


def load_and_look(selection: Selection, config: Config) -> tuple[Config, LoadReport]:
    """Returns the config with a config loader's counts, and what was found."""
    with _running_the_apps_code(selection, config):
        start_if_embedded(config.settings.redis)  # first: an app may enqueue as it is imported
        app, application = preload(config)
        if not config.settings.redis:
            start_if_embedded(app.client().url)
        config = _with_loaded_counts(config, app)
    jobs = set(app.jobs).union(*(engine.jobs() for engine in application.engines.values()))
    return config, LoadReport(sorted(jobs), _unserved(app, application, config))


def ask_the_app(selection: Selection, config: Config) -> Config:
    """For a file without counts, which is valid only if the app has a config loader."""
    with _running_the_apps_code(selection, config):
        try:
            app = import_app(config)
        except (Exception, SystemExit) as error:
            no_app = isinstance(error, ConfigError) and isinstance(error.__context__, ImportError)
            if not no_app:
                failure = "the app, which may have a config loader, did not load"
                click.echo(f"jobpool: {failure}:\n{traceback_of(error)}", err=True)
            app = App()
        if not app.loader:
            config.require_workers()
        start_if_embedded(app.client().url)  # the loader may keep its counts there
        return _with_loaded_counts(config, app)


@contextlib.contextmanager
def _running_the_apps_code(selection: Selection, config: Config) -> Iterator[None]:
    selection.export(config)
    # What the app prints is not our output.
    with within(config.settings.boot_timeout, None), contextlib.redirect_stdout(sys.stderr):
        yield


def _with_loaded_counts(config: Config, app: App) -> Config:
    if not app.loader:
        return config
    try:
        counts = app.loader[0](config.environment)
    except (Exception, SystemExit) as error:
        raise Refused(f"the config loader fails:\n{traceback_of(error)}") from None
    with located("the config loader"):
        return replace(config, counts=parse_counts(counts))


def _unserved(app: App, application: Application, config: Config) -> list[Unserved]:
    engines = {name: config.group(name).engine for name in config.counts}
    jobs, waiting = defaultdict(list), dict[tuple[str, str], int]()
    for job in app.jobs.values():
        jobs["native", job.queue].append(job.name)
    for name, engine in application.engines.items():
        if name == "native":  # also the queues that a bare RPUSH has made
            admin = Admin(app.client())
            admin.scan_queues(SCAN_TIME)
            stats = admin.stats()
        else:
            stats = engine.stats({g: config.group(g) for g in engines if engines[g] == name})
        waiting |= {(name, queue.name): queue.waiting for queue in stats.queues if queue.waiting}
    queues = sorted({*waiting, *jobs})
    working = {group: engine for group, engine in engines.items() if config.counts[group].max}
    served = served_by(working, [queue for _, queue in queues])
    return [Unserved(q[1], q[0], waiting.get(q, 0), jobs[q]) for q in queues if not served[q]]
