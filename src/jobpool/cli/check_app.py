"""For `check`: the app and its stores as a pool would meet them, but with no worker forked."""

import contextlib
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from jobpool.config import Config, ConfigError, parse_counts
from jobpool.config.errors import located
from jobpool.config.paths import embedded_dir
from jobpool.daemon.boot_guard import within
from jobpool.daemon.embedded import EmbeddedServer
from jobpool.daemon.loading import load_app, share_with_producers, traceback_of
from jobpool.daemon.options import Selection
from jobpool.engines.application import import_app
from jobpool.monitor.status import served_by
from jobpool.pool.control import Refused
from jobpool.pool.engine import Application, QueueStats, StoreUnavailable
from jobpool.pool.generation import Behaviour, Generation
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.messages import ManagerState
from jobpool.pool.run_dir import RunDir
from jobpool.pool.scoreboard import Scoreboard
from jobpool.queue.app import App


def rehearse(selection: Selection, config: Config) -> tuple[Config, dict[str, Any]]:
    """Returns the config with a config loader's counts, and what was found."""
    with _running_the_apps_code(selection, config):
        _start_if_embedded(config.settings.redis)  # first: an app may enqueue as it is imported
        app, application = load_app(config)
        if not config.settings.redis:
            _start_if_embedded(app.client().url)
        config = _with_loaded_counts(config, app)
    return config, {"jobs": sorted(app.jobs), "unserved": _unserved(app, application, config)}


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
        _start_if_embedded(app.client().url)  # the loader may keep its counts there
        return _with_loaded_counts(config, app)


@contextlib.contextmanager
def _running_the_apps_code(selection: Selection, config: Config) -> Iterator[None]:
    share_with_producers(selection, config)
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


def _start_if_embedded(url: str | None) -> None:
    if url and (directory := embedded_dir(url)):
        server = EmbeddedServer(directory)
        click.get_current_context().call_on_close(server.leave)
        server.start()


def _unserved(app: App, application: Application, config: Config) -> list[dict[str, Any]]:
    """Queues that have jobs, or that the app's jobs would go to."""
    queues = _survey(application, config)
    jobs = defaultdict(list)
    for job in app.jobs.values():
        jobs["native", job.queue].append(job.name)
        queues.setdefault(("native", job.queue), QueueStats(job.queue, 0))
    groups = {g: {"engine": config.group(g).engine, "max": c.max} for g, c in config.counts.items()}
    served = served_by(groups, [queue.name for queue in queues.values()])
    return [
        {"name": queue.name, "engine": key[0], "waiting": queue.waiting, "jobs": jobs[key]}
        for key, queue in sorted(queues.items())
        if not served[key] and (queue.waiting or jobs[key])
    ]


def _survey(application: Application, config: Config) -> dict[tuple[str, str], QueueStats]:
    """By engine and name. Stewards work from a housekeeper's desk, so they get an empty one."""
    with tempfile.TemporaryDirectory() as scratch:
        board = Scoreboard(RunDir(Path(scratch)), create=True)
        generation = Generation("check", Behaviour(), application, board, services=(), http=None)
        context = Context(generation, ManagerState(config, config.counts, wanted={}))
        try:
            return {
                (name, queue.name): queue
                for name, engine in application.engines.items()
                for queue in engine.housekeeping(context).figures(context.groups_of(name)).queues
            }
        except StoreUnavailable as error:
            raise Refused(str(error)) from None
