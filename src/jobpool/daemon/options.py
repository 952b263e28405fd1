"""How a pool is asked for, from the command line or by `jobpool.run`."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Self

from jobpool.config import Config, load
from jobpool.config.paths import absolute_url

if TYPE_CHECKING:  # every command imports this module, and only a start needs the pool's code
    from jobpool.pool.generation import TermMode

DAEMON_PIDFILE = "tmp/pids/jobpool.pid"
SHARED_VARIABLES = ("JOBPOOL_CONFIG", "JOBPOOL_ENV", "JOBPOOL_REDIS")

LogFormat = Literal["text", "json"]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """What every command takes, to find the config and the pool."""

    config: str | None = None
    environment: str | None = None
    appname: str | None = None
    pidfile: str | None = None
    lock: str | None = None
    app: str | None = None
    redis: str | None = None
    run_dir: str | None = None

    def export(self, config: Config) -> None:
        """Have every App in this process, or in a program that it runs, find the pool's Redis."""
        values = config.path, config.environment, self.redis and absolute_url(self.redis)
        shared = zip(SHARED_VARIABLES, values, strict=True)
        os.environ.update({name: str(value) for name, value in shared if value})

    def read_config(self) -> Config:
        flags = {"app": self.app, "redis": self.redis, "run_dir": self.run_dir}
        return load(self.config, self.environment, flags)


@dataclass(frozen=True, kw_only=True)
class Options(Selection):
    """What a start takes besides."""

    stdout: str | None = None
    stderr: str | None = None
    nosync: bool = False
    daemon: bool = False
    no_pidfile: bool = False
    kill_others: bool = False
    hot_swap: bool = False
    single_process_group: bool = False
    term: "TermMode" = "timed"
    spawn_delay: float = 0  # milliseconds
    burst: bool = False
    dev: bool = False
    log_format: LogFormat = "text"

    def with_implied(self) -> Self:
        options = self
        if options.daemon:
            options = replace(
                options,
                pidfile=options.pidfile or (None if options.no_pidfile else DAEMON_PIDFILE),
                stdout=options.stdout or "log/jobpool.stdout.log",
                stderr=options.stderr or "log/jobpool.stderr.log",
            )
        if options.dev:  # only the terminal's foreground process group may read from it
            options = replace(options, single_process_group=True)
        if options.dev and options.term == "timed":
            options = replace(options, term="immediate")
        if options.hot_swap:
            options = replace(options, kill_others=True, lock=options.lock or "tmp/jobpool.lock")
        return options
