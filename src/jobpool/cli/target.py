"""For commands that work on Redis directly: the Redis and the jobs that the pool has, or would."""

import contextlib
import importlib.util
import os
import sys
import traceback
from dataclasses import replace
from functools import cached_property
from tempfile import TemporaryDirectory

import click
import msgspec

from jobpool.cli.common import ask
from jobpool.config import DEFAULT_NAMESPACE, ConfigError, Settings, default_redis, redact
from jobpool.config.paths import absolute_url, embedded_dir
from jobpool.daemon.embedded import EmbeddedServer
from jobpool.daemon.options import Selection
from jobpool.daemon.registry import NOT_RUNNING, find_pool
from jobpool.fleet import Fleet
from jobpool.pool.control import AppInfo, Refused
from jobpool.pool.processes import printable
from jobpool.preload import MODULES, engines_in_use, fleet_client, import_app, preload
from jobpool.queue import celery
from jobpool.queue.app import App
from jobpool.queue.client import Client
from jobpool.queue.locations import Location


class Target:
    """Finds them: a flag or variable decides, then the running pool, the file, and the app."""

    def __init__(
        self, selection: Selection, *, may_create: bool = True, native_only: bool = False
    ) -> None:
        """`may_create` is whether an embedded server's directory may be made for the command."""
        self._may_create = may_create
        self.config = selection.read_config()
        engines = engines_in_use(self.config)
        self._is_celerys = "celery" in engines and "native" not in engines
        self._engines = engines
        self.shows_jobs = bool({"native", *MODULES} & {*engines, self.config.defaults.engine})
        if native_only and "native" not in [*engines, self.config.defaults.engine]:
            raise Refused(f"this is for the native queue; use the tools of {engines[0]}", status=2)
        self._url = selection.redis
        self.pool = self._ask_pool(selection)

    @cached_property
    def app(self) -> App:
        """An empty one where there is no app, as on a host that only has the command."""
        config, settings = self.config, self.config.settings
        if self.pool:
            settings = replace(settings, redis=self.pool.redis, namespace=self.pool.namespace)
        Selection(redis=settings.redis).export(config)
        try:
            with contextlib.redirect_stdout(sys.stderr):  # what it prints is not our output
                return import_app(replace(config, settings=settings), _empty_app(settings))
        except (Exception, SystemExit) as error:
            cause = "".join(traceback.format_exception_only(error)).strip()
            status = 2 if isinstance(error, ConfigError) else 1
            raise Refused(redact(f"cannot load the app: {cause}"), status) from None

    @cached_property
    def client(self) -> Client:
        if self.pool:
            return Client(self.pool.redis, self.pool.namespace)
        url, namespace = self.config.settings.redis, self.config.settings.namespace
        if self._is_celerys:  # whose app says where its broker is, whatever the file does
            url = self._url
        if url is None or namespace is None:
            try:
                url, namespace = url or self.app.redis, namespace or self.app.namespace
            except Refused as refusal:  # a broken release must not hide its own failures
                if url is None:
                    raise Refused(f"{refusal}; name its Redis with --redis") from None
                click.echo(f"jobpool: {refusal}; using the default namespace", err=True)
        url = url or default_redis()
        if (directory := embedded_dir(url)) and not (self._may_create or directory.exists()):
            # An empty one answers the same.
            url = f"embedded:{click.get_current_context().with_resource(TemporaryDirectory())}"
        start_if_embedded(url)
        return Client(url, namespace or DEFAULT_NAMESPACE)

    @cached_property
    def fleet(self) -> Fleet:
        """With other engines' stores as far as known here, since no pool may have run."""
        if self._names_a_redis():
            home = self.client
            groups = map(self.config.group, {**self.config.counts, **self.config.groups})
            plain = (
                group.rq for group in groups if group.engine == "rq" and "config" not in group.rq
            )
            stores = [*{("rq", str(options.get("url") or home.url), "rq") for options in plain}]
            if self._is_celerys:
                key_prefix = home.namespace.rpartition(DEFAULT_NAMESPACE)[0]
                stores.append(("celery", home.url, key_prefix + celery.NAMESPACE))
        else:
            stores = self._ask_the_engines()
            home = Client(stores[0][1], DEFAULT_NAMESPACE)
        others = [Location.of(home, engine, Client(*where)) for engine, *where in stores]
        urls = [url for _, url, _ in stores]
        return Fleet(home.url, home.namespace, store_urls=urls, stores=others)

    def _names_a_redis(self) -> bool:
        """As `fleet_client` decides for a pool, if possible without the app."""
        if self.config.settings.redis or {"native", "celery"}.intersection(self._engines):
            return True
        if os.environ.get("REDIS_URL"):
            return True
        if self.pool:
            return self.pool.redis != absolute_url(default_redis())
        return bool(fleet_client(self.app, self._engines))

    def _ask_the_engines(self) -> list[tuple[str, str, str]]:
        """The engine, URL and namespace of each store."""
        config, found = self.config, []
        with contextlib.redirect_stdout(sys.stderr):
            engines = preload(config, will_fork=False)[1].engines
        for name, engine in engines.items():
            groups = {g: config.group(g) for g in config.counts if config.group(g).engine == name}
            stats = engine.stats(groups)
            found += [(name, url, stats.namespace) for url in stats.urls]
        if not found:
            raise Refused("this pool keeps nothing in Redis; name one with `redis` or --redis", 2)
        return found

    def _ask_pool(self, selection: Selection) -> AppInfo | None:
        settings = self.config.settings
        try:
            pool = msgspec.convert(ask(find_pool(selection), "store"), AppInfo)
        except PermissionError:  # another user's pool; the file may name its Redis all the same
            return None
        except Refused as refusal:
            if refusal.status == NOT_RUNNING or settings.redis:
                return None
            raise
        url = selection.redis or os.environ.get("JOBPOOL_REDIS")
        if url and absolute_url(url) != absolute_url(pool.redis):
            return None
        pool.namespace = os.environ.get("JOBPOOL_NAMESPACE") or pool.namespace
        return pool


def fleet_of(selection: Selection, *, may_create: bool = False, of_jobs: bool = False) -> Fleet:
    """For a command, which first names the stores that it cannot see."""
    target = Target(selection, may_create=may_create)
    if of_jobs and not target.shows_jobs:  # an empty list would say that there are none
        raise Refused("a custom engine's jobs cannot be seen; use its own tools", status=2)
    fleet = target.fleet
    for problem in fleet.problems():
        click.echo(printable(f"jobpool: {problem}"), err=True)
    return fleet


def start_if_embedded(url: str | None) -> None:
    """Have an embedded server run until the command ends."""
    if url and (directory := embedded_dir(url)):
        server = EmbeddedServer(directory)
        click.get_current_context().call_on_close(server.leave)
        server.start()


def _empty_app(settings: Settings) -> App | None:
    """Given to `import_app`, it spares the import of a default module that is not there."""
    sys.path.insert(0, os.getcwd())
    unnamed = settings.app == Settings().app
    return App() if unnamed and not importlib.util.find_spec(settings.app[0]) else None
