"""The layout of a pool file: counts, environments and `settings` blocks."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from jobpool.config.counts import Count, check_total, parse_count
from jobpool.config.errors import ConfigError, closest, located, quoted
from jobpool.config.nodes import Entries, Node
from jobpool.config.queue_list import QueueList
from jobpool.config.settings import GROUP_SETTINGS, SETTINGS

# `test:` with nothing under it is an empty environment, but `mail:` has lost its count.
_CUSTOMARY = {"development", "dev", "test", "testing", "ci", "qa", "staging", "production", "prod"}


@dataclass(frozen=True)
class PoolFile:
    """The parts of a file that apply in one environment."""

    root: Node
    environment: str | None

    def environments(self) -> Entries:
        def name(key: Node, value: Node) -> str | None:
            return key.raw if key.raw != "settings" and self._is_section(key, value) else None

        return self.root.entries(name)

    def layers(self) -> list[Node]:
        """The top level, then the chosen environment's section."""
        chosen = self.root.get(self.environment) if self.environment else None
        is_section = chosen and chosen.is_mapping and self.environment != "settings"
        return [self.root, chosen] if chosen and is_section else [self.root]

    def settings_blocks(self) -> list[Node]:
        blocks = (layer.get("settings") for layer in self.layers())
        return [block for block in blocks if block and block.is_mapping]

    def counts(self) -> dict[str, Count]:
        entries: Entries = {}
        for layer in self.layers():
            _refuse_stray_settings(layer.entries())  # which also refuses any key given twice
            entries |= layer.entries(self._group_at_top if layer is self.root else _group_within)
        counts = {name: _count(name, *entry) for name, entry in entries.items()}
        if counts:
            with located(entries[max(counts, key=lambda name: counts[name].max)][0].place):
                check_total(counts)
        return counts

    def mentions(self, group: str) -> bool:
        """Whether any environment, chosen or not, has a count for `group`."""
        keys = (
            key.raw or ""
            for _, section in self.environments().values()
            for source in (section, *section.merged)
            for key, _ in source.pairs or ()
        )
        return any(key.replace(" ", "") == group.replace(" ", "") for key in keys)

    def refuse_near_misses(self, needed: Collection[str] | None = None) -> None:
        """Unknown sections are ignored, so a misspelt one would be dropped in silence.

        With `needed`, only a section that states one of those settings matters.
        """

        def matters(block: Node | None) -> bool:
            return needed is None or bool(
                block and block.is_mapping and any(map(block.get, needed))
            )

        for layer in self.layers():
            for key, value in layer.pairs or ():
                plain_section = value.is_mapping and not value.anchored
                name = key.raw or ""
                if (
                    plain_section
                    and name not in ("settings", self.environment)
                    and closest(name, ["settings"])
                    and matters(value)
                ):
                    raise key.error(f"unknown section {quoted(name)}; did you mean 'settings'?")

        if self.environment and not self.root.get(self.environment):
            environments = self.environments()
            meant = _similar_environment(self.environment, environments)
            if meant and matters(environments[meant][1].get("settings")):
                raise environments[meant][0].error(
                    f"there is no environment {quoted(self.environment)}; did you mean "
                    f"{quoted(meant)}? If not, add the line `{self.environment}: {{}}`"
                )

    def _is_section(self, key: Node, value: Node) -> bool:
        if key.raw in _CUSTOMARY - {self.environment} and "<%" in (value.raw or ""):
            return True  # another environment's ERB is never read
        return value.is_mapping or (
            value.blank and key.raw in {*_CUSTOMARY, "settings", self.environment}
        )

    def _group_at_top(self, key: Node, value: Node) -> str | None:
        return None if self._is_section(key, value) else group_name(key)


def group_name(key: Node) -> str:
    text = key.text()
    with located(key.place):
        return QueueList.parse(text).name


def _group_within(key: Node, value: Node) -> str | None:
    is_block = value.is_mapping or (value.blank and key.raw == "settings")
    return None if is_block else group_name(key)


def _refuse_stray_settings(layer: Entries) -> None:
    """Outside its block, `max_jobs: 100` would fork a hundred workers, and `groups:` do nothing.

    A one-word name such as `order` may well be a queue's, unless an empty `settings:` is near.
    """
    unindented = "settings" in layer and layer["settings"][1].blank
    for name, (key, value) in layer.items():
        stray = name in SETTINGS and not value.is_mapping and (unindented or "_" in name)
        if stray or (name == "groups" and _holds_group_settings(value)):
            raise _stray(name, key)


def _holds_group_settings(section: Node) -> bool:
    blocks = (block for key, block in section.pairs or () if key.raw != "settings")
    return any(key.raw in GROUP_SETTINGS for block in blocks for key, _ in block.pairs or ())


def _stray(name: str, key: Node) -> ConfigError:
    return key.error(f"{name} is a setting, so indent it under `settings:`")


def _count(name: str, key: Node, value: Node) -> Count:
    text = value.value()
    try:
        return parse_count(text)
    except ConfigError as error:
        if name in SETTINGS:  # the value may be a secret, and is no use to the message
            raise _stray(name, key) from None
        or_section = " (an empty section is written {})" if value.blank else ""
        raise key.error(f"{quoted(name)}: {error}{or_section}") from None


def _similar_environment(wanted: str, names: Collection[str]) -> str | None:
    """A misspelling, or an abbreviation such as prod."""
    names = [name for name in names if not _are_siblings(wanted, name)]
    longer = (name for name in names if len(wanted) >= 3 and name.startswith(wanted))
    return closest(wanted, names) or next(longer, None)


def _are_siblings(one: str, other: str) -> bool:
    """Whether they differ by a whole word, as production_us and production_eu do."""
    ones, others = (set(re.findall(r"[^\W\d_]+|\d+", name.lower())) for name in (one, other))
    misspelt = any(closest(word, others - ones) for word in ones - others)
    return bool(ones & others and ones - others) and not misspelt
