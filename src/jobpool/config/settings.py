"""The table of settings. It feeds parsing, JOBPOOL_* variables, suggestions and the manual."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from jobpool.config import values
from jobpool.config.values import duration, integer, optional

DEFAULT_NAMESPACE = "resque"


def default_redis() -> str:
    return os.environ.get("REDIS_URL") or "redis://localhost:6379/0"


@dataclass(frozen=True)
class Setting:
    """A row of the table: how a setting is parsed, and what the manual says of it."""

    parse: Callable[[str], object]
    default: str  # as the manual gives it
    meaning: str


def _setting(parse: Callable[[str], object], default: str, meaning: str) -> Any:
    return field(default=parse(default), metadata={"row": Setting(parse, f"`{default}`", meaning)})


def _unstated(parse: Callable[[str], object], fallback: str, meaning: str) -> Any:
    """A setting that is None until stated, because its default is decided where it is used."""
    return field(default=None, repr=False, metadata={"row": Setting(parse, fallback, meaning)})


@dataclass(frozen=True)
class Settings:
    """What holds for the whole pool."""

    app: tuple[str, ...] = _setting(
        values.modules, "jobs", "`module[:attribute]`, or a list of modules to preload."
    )
    preload: bool | None = _unstated(
        values.boolean,
        "on, where it is safe",
        "Off, each worker [imports the app for itself](fork-safety.md#without-preloading).",
    )
    redis: str | None = _unstated(
        values.redis_url,
        "`REDIS_URL`, else localhost",
        "A [URL](redis.md) of Redis, Valkey or their Sentinels, or `embedded[:DIR]`.",
    )
    namespace: str | None = _unstated(
        values.namespace, f"`{DEFAULT_NAMESPACE}`", "Prefix of every Redis key."
    )
    run_dir: str | None = _unstated(
        values.directory,
        "in the user's state directory",
        "The directory that identifies the pool and holds its locks and control socket.",
    )
    http: tuple[str, int] | None = _setting(
        optional(values.address),
        "off",
        "`host:port` for `/metrics` and `/health`. A bare port listens on loopback.",
    )
    recover_after: float = _setting(
        duration(at_least=1),
        "30s",
        "Silence after which another pool takes back a worker's jobs. At least 1s.",
    )
    boot_timeout: float = _setting(
        duration(at_least=0.001), "2m", "Bound on importing the app and on a worker getting ready."
    )
    keep_failed: float | None = _setting(
        optional(duration(at_least=0.001)), "forever", "Age at which failed jobs are dropped."
    )
    celery_log_level: str = _setting(
        values.one_of("debug", "info", "warning", "error", "critical"),
        "warning",
        "The level of [Celery's](celery.md) own logging, as with `celery worker --loglevel`.",
    )
    celery_hostname: str | None = _unstated(
        values.node_name,
        "`celery@%h`",
        "The pool's name for [remote control](celery-control.md), as with `celery worker -n`.",
    )
    celery_events: bool | None = _unstated(
        values.boolean,
        "as the app says",
        "Send [events](celery-control.md#events), as with `celery worker -E`.",
    )
    celery_beat: bool | str | None = _unstated(
        values.beat,
        "on, if the app has a schedule",
        "Run [beat](celery-beat.md): `true`, `false`, or a scheduler as for `celery beat -S`.",
    )


@dataclass(frozen=True)
class GroupSettings:
    """What each group may set for itself."""

    engine: str = _setting(
        values.engine,
        "native",
        "`native`, `celery`, `rq`, `django-rq` or your own `module:function`.",
    )
    rq: Mapping[str, object] = field(default_factory=dict, repr=False)  # see stated.rq_options
    timeout: float | None = _setting(
        optional(duration(at_least=0.001)), "none", "Time limit of a job. The job's own wins."
    )
    shutdown_timeout: float = _setting(
        duration(at_least=0),
        "25s",
        "How long TERM waits for running jobs. Unless stated, it lets RQ's and Celery's end.",
    )
    max_memory: int | None = _setting(
        optional(values.size),
        "off",
        "Replace a worker, between jobs, once its private memory is over this size.",
    )
    max_jobs: int | None = _setting(
        optional(integer(1, 10**12)), "off", "Replace a worker after this many jobs."
    )
    fork_per_job: bool | None = _unstated(
        values.boolean, "off, but RQ forks", "Run each job in a process of its own."
    )
    concurrency: int = _setting(
        integer(1, 1000),
        "1",
        "`async def` jobs that a worker runs at once, up to 1000. Not with `fork_per_job`.",
    )
    order: Literal["strict", "fair"] | None = _setting(
        values.one_of("strict", "fair"),
        "strict",
        "`strict` empties earlier queues first; `fair` takes the queues in turn. "
        "Unless stated, Celery's groups follow its `queue_order_strategy`.",
    )
    nice: int = _setting(integer(-20, 19), "0", "Niceness of the workers, from -20 to 19.")


def _table(holder: type[Settings | GroupSettings]) -> dict[str, Setting]:
    return {each.name: each.metadata["row"] for each in fields(holder) if each.metadata}


POOL_SETTINGS = _table(Settings)
GROUP_SETTINGS = _table(GroupSettings)
SETTINGS = POOL_SETTINGS | GROUP_SETTINGS
