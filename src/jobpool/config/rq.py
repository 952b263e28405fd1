"""The table of options under `rq:`. It feeds parsing, suggestions and the manual."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from jobpool.config import values
from jobpool.config.errors import ConfigError, quoted


@dataclass(frozen=True)
class Option:
    """An option under `rq:`, and its counterparts in `rq worker`."""

    parse: Callable[[str], object]
    flag: str  # its counterpart in `rq worker`
    meaning: str
    variable: str | None  # which `rq worker` reads in its absence


def _option(
    parse: Callable[[str], object],
    flag: str,
    meaning: str,
    variable: str | None = None,
    default: object = None,
) -> Any:
    row = Option(parse, flag, meaning, variable)
    return field(default=default, repr=False, metadata={"row": row})


def _name(text: str) -> str:
    if not re.fullmatch(r"\w+(\.\w+)*(:\w+(\.\w+)*)?", text):
        raise ConfigError(f"{quoted(text)} is not valid; write a name such as shop.work.Worker")
    return text


def _names(text: str) -> tuple[str, ...]:
    return tuple(_name(name.strip()) for name in text.split(","))


def _url(text: str) -> str:
    if text.startswith("embedded"):
        raise ConfigError("write `redis: embedded` directly under `settings:`, and no url here")
    return values.redis_url(text)


def _seconds(at_least: int) -> Callable[[str], int]:
    return lambda text: math.ceil(values.duration(at_least)(text))


def _lifetime(text: str) -> int:
    return -1 if text.lower() in ("-1", "forever") else _seconds(0)(text)


@dataclass(frozen=True)
class RqOptions:
    """None leaves the choice to RQ."""

    url: str | None = _option(
        _url, "--url", "The server, where it is not the pool's `redis`.", "RQ_REDIS_URL"
    )
    config: str | None = _option(
        _name,
        "--config",
        "A settings module. Its `REDIS_*`, `SENTINEL` and `DICT_CONFIG` are used.",
        "RQ_CONFIG",
    )
    connection_class: str | None = _option(
        _name, "--connection-class", "In place of `redis.Redis`.", "RQ_CONNECTION_CLASS"
    )
    worker_class: str | None = _option(
        _name,
        "--worker-class",
        "`rq.Worker`, which forks for each job, `rq.SimpleWorker`, or your own.",
        "RQ_WORKER_CLASS",
    )
    job_class: str | None = _option(
        _name, "--job-class", "In place of `rq.job.Job`.", "RQ_JOB_CLASS"
    )
    queue_class: str | None = _option(
        _name, "--queue-class", "In place of `rq.Queue`.", "RQ_QUEUE_CLASS"
    )
    serializer: str | None = _option(_name, "--serializer", "`pickle`, `json` or your own.")
    exception_handlers: tuple[str, ...] | None = _option(
        _names, "--exception-handler", "A list of functions."
    )
    disable_default_exception_handler: bool | None = _option(
        values.boolean,
        "--disable-default-exception-handler",
        "Keep failures out of the failed registry.",
    )
    result_ttl: int | None = _option(
        _lifetime, "--results-ttl", "How long results are kept: a duration or `forever`."
    )
    worker_ttl: int | None = _option(
        _seconds(1), "--worker-ttl", "How long RQ lists a worker that has gone silent."
    )
    maintenance_interval: int | None = _option(
        _seconds(1), "--maintenance-interval", "Time between cleanings of the registries."
    )
    job_monitoring_interval: int | None = _option(
        _seconds(1), "--job-monitoring-interval", "Time between a running job's heartbeats."
    )
    factory: str | None = _option(
        _name, "", "A function from queue names to a worker, in place of all the options above."
    )
    dequeue_strategy: str | None = _option(
        values.one_of("default", "round_robin", "random"),
        "--dequeue-strategy",
        "`default`, `round_robin` (the same as `order: fair`) or `random`.",
    )
    scheduler: bool = _option(
        values.boolean,
        "--with-scheduler",
        "Enqueue scheduled jobs when they are due. On unless `false`.",
        default=True,
    )
    logging_level: str | None = _option(
        lambda text: values.one_of("debug", "info", "warning", "error", "critical")(text).upper(),
        "--logging_level",
        "Of RQ's log, from `debug` to `critical`.",
    )
    log_job_description: bool = _option(
        values.boolean,
        "--disable-job-desc-logging",
        "Log each job's call, arguments and all. Off unless `true`.",
        default=False,
    )
    log_format: str | None = _option(
        str, "--log-format", "For RQ's lines, in place of the pool's format."
    )
    date_format: str | None = _option(str, "--date-format", "For the time in RQ's lines, likewise.")


RQ_OPTIONS: dict[str, Option] = {each.name: each.metadata["row"] for each in fields(RqOptions)}
# These go into making a worker, so a factory leaves no use for them.
BUILDING = tuple(RQ_OPTIONS)[: list(RQ_OPTIONS).index("factory")]
