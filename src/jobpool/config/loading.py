"""Finds the file and puts it together with variables and flags."""

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

from jobpool.config import stated
from jobpool.config.counts import Count
from jobpool.config.errors import ConfigError, closest, quoted
from jobpool.config.nodes import Node
from jobpool.config.paths import absolute_url
from jobpool.config.queue_list import QueueList
from jobpool.config.sections import PoolFile, group_name
from jobpool.config.settings import GROUP_SETTINGS, POOL_SETTINGS, SETTINGS, GroupSettings, Settings

SEARCHED = ("pool.yml", "config/pool.yml")
_ENVIRONMENT_VARIABLES = ("JOBPOOL_ENV", "RACK_ENV", "RAILS_ENV", "RESQUE_ENV")
_FIXED_AT_BOOT = (
    *("app", "preload", "redis", "namespace", "run_dir", "http"),
    *(name for name in POOL_SETTINGS if name.startswith("celery_")),
)


@dataclass(frozen=True)
class Config:
    """One reading of the file, the variables and the flags."""

    path: Path | None = None
    environment: str | None = None
    counts: Mapping[str, Count] = field(default_factory=dict)
    settings: Settings = field(default_factory=Settings)
    defaults: GroupSettings = field(default_factory=GroupSettings)  # of a group not in `groups`
    groups: Mapping[str, GroupSettings] = field(default_factory=dict)
    environments: tuple[str, ...] = ()  # all that the file has

    def group(self, name: str) -> GroupSettings:
        return self.groups.get(name, self.defaults)

    def require_workers(self) -> None:
        """Refuse a config without a single count. One of 0 is a choice, and passes."""
        if self.counts:
            return
        if self.path is None:
            raise ConfigError(
                f"no config file: looked for {' and '.join(SEARCHED)} in {Path.cwd()}; create one "
                "with a line such as `default: 2`, or name one with --config or JOBPOOL_CONFIG"
            )
        chosen = f" in the environment {quoted(self.environment)}" if self.environment else ""
        fix = "add a line such as `default: 2`"
        if self.environments:
            fix = (
                f"choose one of its environments ({', '.join(self.environments)}) with -E, or {fix}"
            )
        raise ConfigError(f"{self.path}: yields no worker{chosen}; {fix}")

    def needs_swap(self, new: "Config") -> list[str]:
        """The settings that `new` changes and a reload cannot apply."""
        changed = [
            name
            for name in _FIXED_AT_BOOT
            if getattr(self.settings, name) != getattr(new.settings, name)
        ]
        # The manager imports what an engine needs once, before it forks.
        for name in ("engine", "rq"):
            loaded = [getattr(group, name) for group in (self.defaults, *self.groups.values())]
            wanted = [getattr(group, name) for group in (new.defaults, *new.groups.values())]
            if any(value not in loaded for value in wanted):
                changed.append(name)
        return changed


def load(
    path: str | None = None, environment: str | None = None, flags: Mapping[str, str | None] = {}
) -> Config:
    """Read the config. `flags` are settings by name, None for one that was not given."""
    found, file = _open(path, environment)
    file.refuse_near_misses()
    blocks = file.settings_blocks()
    for block in blocks:
        stated.refuse_unknown(block, [*SETTINGS, "rq", "groups"])
    counts = file.counts()
    outside = stated.from_outside(flags)
    pool = stated.from_file(blocks, POOL_SETTINGS) | outside
    return Config(
        path=found,
        environment=file.environment,
        counts=counts,
        settings=Settings(**stated.parse(pool, POOL_SETTINGS)),
        defaults=stated.group_settings(blocks, outside),
        groups={
            name: stated.group_settings(blocks + own, outside)
            for name, own in _group_blocks(file, counts).items()
        },
        environments=tuple(file.environments()),
    )


def find_redis(source: Path | None = None) -> tuple[str | None, str | None]:
    """The stated Redis and namespace, for a producer. It reads no more of the file than those.

    `source` is a folder of the app, for a producer that runs outside its project.
    """
    store, project = stated.from_outside({}), None
    if missing := [name for name in ("redis", "namespace") if name not in store]:
        found, file = _open(None, None)
        if not found and (above := _file_above(Path.cwd()) or (source and _file_above(source))):
            folder, name = above
            _, file = _open(str(folder / name), None)
            project = folder if "redis" in missing else None
        file.refuse_near_misses(needed=missing)
        store |= stated.from_file(file.settings_blocks(), missing)
    values = stated.parse(store, ("redis", "namespace"))
    url = values.get("redis")
    if url and project:  # `embedded` lies in the project, not in the working directory
        url = absolute_url(url, project)
    return url, values.get("namespace")


def _file_above(start: Path) -> tuple[Path, str] | None:
    """The nearest project's folder and its file. A stranger's, as in /tmp, must not divert jobs."""
    for folder, name in product((start, *start.parents), SEARCHED):
        with contextlib.suppress(OSError):
            if (folder / name).stat().st_uid in (0, os.geteuid(), start.stat().st_uid):
                return folder, name
    return None


def _open(path: str | None, environment: str | None) -> tuple[Path | None, PoolFile]:
    environment = environment or next(filter(None, map(os.getenv, _ENVIRONMENT_VARIABLES)), None)
    # lexists: a dangling link is a config that cannot be read, not a reason to try the next.
    path = path or os.getenv("JOBPOOL_CONFIG") or next(filter(os.path.lexists, SEARCHED), None)
    if path is None:
        return None, PoolFile(Node("", blank=True), environment)

    from jobpool.config.document import read  # imports YAML

    return Path(path).absolute(), PoolFile(read(path), environment)


def _group_blocks(file: PoolFile, counts: Mapping[str, Count]) -> dict[str, list[Node]]:
    """Each group's own blocks of settings, weakest first."""
    blocks: dict[str, list[Node]] = {}
    for groups in filter(None, (block.get("groups") for block in file.settings_blocks())):
        for name, (key, block) in groups.entries(lambda key, _: group_name(key)).items():
            stated.refuse_unknown(block, [*GROUP_SETTINGS, "rq"])
            # A name without a count may be a config loader's, so only a likely slip is refused.
            if name not in counts and not file.mentions(name):
                serving = (group for group in counts if name in QueueList.parse(group).patterns)
                if meant := closest(name, counts) or next(serving, None):
                    raise key.error(
                        f"there is no group {quoted(name)}; did you mean {quoted(meant)}? "
                        "If a config loader supplies it, give it a count of 0 in this file"
                    )
            blocks.setdefault(name, []).append(block)
    return blocks
