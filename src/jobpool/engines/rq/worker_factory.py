"""From a group's settings to an RQ worker, as `rq worker` or `manage.py rqworker` would make it."""

import importlib
import inspect
import logging.config
import os
import pkgutil
import sys
from typing import Any

import redis
import rq
from rq.cli.helpers import get_redis_from_config, read_config_file
from rq.version import VERSION

from jobpool.config import ConfigError, GroupSettings, QueueList, default_redis
from jobpool.config.errors import located
from jobpool.config.rq import BUILDING, RQ_OPTIONS, RqOptions
from jobpool.engines.rq import connection, rqworker
from jobpool.engines.rq.compat import require_hookable
from jobpool.pool.log import log

SERIALIZERS = {
    "json": "rq.serializers.JSONSerializer",
    "pickle": "rq.serializers.DefaultSerializer",
}
CLASSES = ("worker_class", "job_class", "queue_class", "serializer")
FORK_METHODS = {"fork_work_horse", "main_work_horse", "monitor_work_horse"}
SERVER_SETTINGS = {
    "REDIS_URL",
    "SENTINEL",
    "REDIS_HOST",
    "REDIS_PORT",
    "REDIS_DB",
    "REDIS_PASSWORD",
}


class WorkerFactory:
    """Builds a group's RQ workers. Making one imports all it names, and connects to nothing."""

    def __init__(self, settings: GroupSettings, pool_redis: str | None) -> None:
        if settings.concurrency > 1:
            raise ConfigError("an RQ worker runs one job at a time; set `concurrency: 1` for it")
        self._pool_redis = pool_redis
        self._stated: dict[str, Any] = dict(settings.rq)
        if "factory" in self._stated:
            self._refuse(BUILDING, "the factory makes the worker")
        else:
            self._stated = self._inherited() | self._stated
        self.options = options = RqOptions(**self._stated)
        self.strategy = options.dequeue_strategy
        if settings.order == "fair":
            if self.strategy not in (None, "round_robin"):
                raise ConfigError(f"`order: fair` contradicts `dequeue_strategy: {self.strategy}`")
            self.strategy = "round_robin"

        self._factory = self._load("factory")
        self._client = self._load("connection_class") or redis.Redis
        self._classes = {name: self._load(name) for name in CLASSES if name in self._stated}
        self._handlers = [
            _resolve("exception_handlers", name) for name in options.exception_handlers or ()
        ]
        self._module = _settings_module(options.config) if options.config else {}
        self._arguments = self._worker_arguments()
        self._forks = settings.fork_per_job  # None leaves it to the worker class
        if not self._factory:
            chosen = self._classes.get("worker_class") or self._default_worker_class()
            self._classes["worker_class"] = (
                _without_horse(chosen) if self._forks is False else chosen
            )
            self._check(self._classes["worker_class"], self._classes.get("queue_class", rq.Queue))

    @property
    def logging_options(self) -> dict[str, str]:
        """For `work`."""
        names = ("logging_level", "log_format", "date_format")
        return {name: self._stated[name] for name in names if name in self._stated}

    def prepare(self, queues: QueueList) -> None:
        """Do in a worker what the app's own command does before it works."""

    def configure_logging(self) -> None:
        if config := self._module.get("DICT_CONFIG"):
            logging.config.dictConfig(config)
        theirs, has_format = (
            logging.getLogger("rq"),
            self.options.log_format or self.options.date_format,
        )
        # On a terminal RQ colours its messages, and the pool's log would spell the codes out.
        if not (theirs.hasHandlers() or has_format or sys.stdout.isatty()):
            theirs.handlers, theirs.propagate = log.handlers[:], False

    def follows_globs(self, queues: QueueList) -> bool:
        """Whether the queues depend on which ones the server knows."""
        return queues.has_globs

    def names(self, queues: QueueList) -> list[str]:
        """Those that are certain without asking the server."""
        return queues.expand(())

    def build(self, queues: QueueList) -> Any:
        """This connects, so it comes after the fork."""
        names = self.names(queues)
        worker = self._factory(names) if self._factory else self._construct(names)
        self._check(type(worker), getattr(worker, "queue_class", rq.Queue))
        worker.log_job_description = self.options.log_job_description
        return worker

    def _construct(self, names: list[str]) -> Any:
        arguments = self._classes | self._arguments
        worker_class, handlers = arguments.pop("worker_class"), self._handlers or None
        return worker_class(
            names, connection=self._connect(), exception_handlers=handlers, **arguments
        )

    def _connect(self) -> redis.Redis:
        url = self.options.url
        if not url and self._module.keys() & SERVER_SETTINGS:
            return get_redis_from_config(self._module, self._client)  # type: ignore[no-any-return]
        url = url or self._pool_redis or os.environ.get("REDIS_URL")
        if not url and os.environ.keys() & SERVER_SETTINGS - {"REDIS_URL"}:
            return get_redis_from_config(os.environ, self._client)  # type: ignore[no-any-return]
        return connection(url or default_redis(), self._client)

    def _inherited(self) -> dict[str, Any]:
        """RQ's variables. Its URL counts only where nothing of ours names a server."""
        has_server = self._pool_redis or self._stated.keys() & {"url", "config"}
        found = {}
        for name, option in RQ_OPTIONS.items():
            text = option.variable and os.environ.get(option.variable)
            if text and not (name == "url" and has_server):
                with located(str(option.variable)):
                    found[name] = option.parse(text)
        return found

    def _default_worker_class(self) -> Any:
        return rq.SimpleWorker if self._forks is False else rq.Worker

    def _worker_arguments(self) -> dict[str, Any]:
        known = inspect.signature(rq.Worker.__init__).parameters
        spellings = {
            "result_ttl": "default_result_ttl",
            "worker_ttl": "worker_ttl" if "worker_ttl" in known else "default_worker_ttl",
            "maintenance_interval": "maintenance_interval",
            "job_monitoring_interval": "job_monitoring_interval",
            "disable_default_exception_handler": "disable_default_exception_handler",
        }
        lacking = tuple(name for name, theirs in spellings.items() if theirs not in known)
        self._refuse(lacking, f"RQ {VERSION} does not have it")
        return {spellings[name]: self._stated[name] for name in spellings.keys() & self._stated}

    def _check(self, worker_class: Any, queue_class: Any) -> None:
        require_hookable(worker_class, queue_class)
        if self._forks == issubclass(worker_class, rq.SimpleWorker):
            base = "rq.Worker" if self._forks else "rq.SimpleWorker"
            raise ConfigError(
                f"`fork_per_job: {str(self._forks).lower()}` contradicts the worker class "
                f"{worker_class.__name__}; remove the setting, or use a class derived from {base}"
            )

    def _load(self, option: str) -> Any:
        name = self._stated.get(option)
        return name and _resolve(option, SERIALIZERS.get(name, name))

    def _refuse(self, options: tuple[str, ...], reason: str) -> None:
        for name in options:
            if name in self._stated:
                raise ConfigError(
                    f"the rq option {name} has no use here, since {reason}; "
                    f"remove it, or write `{name}: ~` for this group"
                )


class DjangoWorkerFactory(WorkerFactory):
    """Queues, servers and classes come from Django's settings."""

    def __init__(self, settings: GroupSettings, pool_redis: str | None) -> None:
        if not os.environ.get("DJANGO_SETTINGS_MODULE"):
            raise ConfigError("engine django-rq needs DJANGO_SETTINGS_MODULE in the environment")
        self._workers = importlib.import_module("django_rq.workers")
        self._queues = importlib.import_module("django_rq.settings").QUEUES
        super().__init__(settings, pool_redis)
        self._refuse(
            ("url", "config", "connection_class", "exception_handlers"),
            "django-rq takes that from Django's settings",
        )
        self._command = None if self._factory else rqworker.own_command()

    def prepare(self, queues: QueueList) -> None:
        if self._command:
            rqworker.prepare(self._command, self.names(queues))

    def follows_globs(self, queues: QueueList) -> bool:
        return False

    def names(self, queues: QueueList) -> list[str]:
        names = queues.expand(self._queues)
        if missing := [name for name in names or [queues.name] if name not in self._queues]:
            raise ConfigError(
                f"RQ_QUEUES has no queue {missing[0]!r}; it has {', '.join(self._queues)}"
            )
        return names

    def _construct(self, names: list[str]) -> Any:
        classes = {"serializer": self._queues[names[0]].get("SERIALIZER"), **self._classes}
        return self._workers.get_worker(*names, **classes, **self._arguments)

    def _inherited(self) -> dict[str, Any]:
        return {}

    def _default_worker_class(self) -> Any:
        chosen = self._workers.get_worker_class()
        return super()._default_worker_class() if chosen is rq.Worker else chosen


class _InProcess(rq.SimpleWorker, rq.Worker):
    """A SimpleWorker that can stand between an app's class and rq.Worker."""


def _without_horse(theirs: Any) -> Any:
    """An app's rq.Worker as a SimpleWorker. One that has a say in the fork is left as it is."""
    if not inspect.isclass(theirs) or rq.Worker not in theirs.__mro__[1:]:
        return theirs
    own = [vars(each) for each in theirs.__mro__[: theirs.__mro__.index(rq.Worker)]]
    mentioned = {name for methods in own for name in methods}
    for execute_job in (methods["execute_job"] for methods in own if "execute_job" in methods):
        mentioned.update(inspect.unwrap(execute_job).__code__.co_names)
    if issubclass(theirs, rq.SimpleWorker) or mentioned & FORK_METHODS:
        return theirs
    return type(theirs.__name__, (theirs, _InProcess), {})


def _resolve(option: str, name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"the rq option {option} names {name}: {error}") from None


def _settings_module(name: str) -> dict[str, Any]:
    _resolve("config", name)
    return dict(read_config_file(name))
