"""Settings as a file, a variable or a flag states them, and how they become values."""

import math
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jobpool.config.errors import ConfigError, closest, located, quoted
from jobpool.config.nodes import Entries, Node
from jobpool.config.rq import RQ_OPTIONS
from jobpool.config.settings import GROUP_SETTINGS, POOL_SETTINGS, SETTINGS, GroupSettings


@dataclass(frozen=True)
class Stated:
    """A setting's text, and where it came from."""

    place: str
    source: Node | str  # only what comes from the file has its variables expanded

    def parse(self, name: str) -> object:
        if isinstance(self.source, str):
            text = self.source
        elif name == "app" and self.source.items is not None:
            text = ",".join(item.value() for item in self.source.items)
        else:
            text = self.source.value()
        from_file = isinstance(self.source, Node)  # a flag or variable names the setting itself
        with located(f"{self.place}: {name}" if from_file else self.place):
            return SETTINGS[name].parse(text.strip())


def from_outside(flags: Mapping[str, str | None]) -> dict[str, Stated]:
    """Flags over JOBPOOL_* variables. An empty variable counts as not set."""
    stated = {}
    for name in SETTINGS:
        variable = f"JOBPOOL_{name.upper()}"
        if text := os.environ.get(variable):
            stated[name] = Stated(variable, text)
    for name, text in flags.items():
        if text is not None:
            stated[name] = Stated("--" + name.replace("_", "-"), text)
    return stated


def from_file(blocks: Iterable[Node], names: Collection[str]) -> dict[str, Stated]:
    """The settings among `names` that the blocks state, a later block over an earlier one."""

    def wanted(key: Node, _: Node) -> str | None:
        name = key.raw or ""
        if name not in SETTINGS and closest(name, names):
            raise key.error(_unknown(name, names))
        return name if name in names else None

    return {
        name: Stated(key.place, value)
        for block in blocks
        for name, (key, value) in block.entries(wanted).items()
    }


def refuse_unknown(block: Node, allowed: Collection[str]) -> None:
    for name, (key, _) in block.entries().items():
        if name in allowed:
            continue
        if name in POOL_SETTINGS:
            raise key.error(f"{name} holds for the whole pool; move it directly under `settings:`")
        raise key.error(_unknown(name, allowed))


def parse(stated: Mapping[str, Stated], names: Iterable[str]) -> dict[str, Any]:
    return {name: stated[name].parse(name) for name in names if name in stated}


def group_settings(blocks: list[Node], outside: dict[str, Stated]) -> GroupSettings:
    stated = from_file(blocks, GROUP_SETTINGS) | outside
    group = GroupSettings(**parse(stated, GROUP_SETTINGS), rq=rq_options(blocks))
    if group.fork_per_job and group.concurrency > 1:
        raise ConfigError(
            f"{stated['concurrency'].place}: concurrency cannot be combined with fork_per_job "
            f"({stated['fork_per_job'].place}); turn one of them off for this group"
        )
    if group.engine == "celery" and "order" not in stated:
        group = replace(group, order=None)  # the app has a setting for it
    if group.engine in ("rq", "django-rq", "celery") and "shutdown_timeout" not in stated:
        # Their jobs are written for a worker that lets them end, and may not bear a second run.
        return replace(group, shutdown_timeout=math.inf)
    return group


def rq_options(blocks: Iterable[Node]) -> dict[str, object]:
    """The `rq:` blocks merged option by option. An empty value takes an inherited one back."""
    entries: Entries = {}
    for block in blocks:
        if rq := block.get("rq"):
            entries |= rq.entries()
    options = {}
    for name, (key, value) in entries.items():
        if name not in RQ_OPTIONS:
            if name in GROUP_SETTINGS:
                raise key.error(f"{name} is a setting of the pool; move it out of `rq:`")
            raise key.error(_unknown(name, RQ_OPTIONS))
        is_list = name == "exception_handlers" and value.items is not None
        items = (value.items or []) if is_list else [value]
        if text := ",".join(item.value() for item in items).strip():
            with located(f"{key.place}: {name}"):
                options[name] = RQ_OPTIONS[name].parse(text)
    return options


def _unknown(name: str, known: Collection[str]) -> str:
    meant = closest(name, known, likeness=0.6)
    fix = f"did you mean {meant}?" if meant else f"the settings here are {', '.join(known)}"
    return f"unknown setting {quoted(name)}; {fix}"
