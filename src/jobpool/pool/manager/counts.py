"""How many workers each group should have, from all that has a say in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from jobpool.config import Config, Count


@dataclass
class Counts:
    """What has been said of the counts since the config was read."""

    loaded: Mapping[str, Count] | None = None  # the config loader's, in place of the file's
    scaled: dict[str, tuple[Count, Count]] = field(default_factory=dict)  # by hand, and over what
    levels: dict[str, int] = field(default_factory=dict)  # the autoscaler's, within a range
    paused: bool = False
    dormant: bool = False  # after WINCH
    burst: bool = False  # then no range falls to 0: only a worker can find its queues empty

    def stated(self, config: Config) -> Mapping[str, Count]:
        return config.counts if self.loaded is None else self.loaded

    def ranges(self, config: Config) -> dict[str, Count]:
        counts = dict(self.stated(config))
        for group, (count, over) in self.scaled.items():
            if counts.get(group) == over:
                counts[group] = count
        return counts

    def wanted(self, config: Config, *, awake: bool = False) -> dict[str, int]:
        asleep, least = self.dormant and not awake, int(self.burst)
        return {
            group: 0 if asleep else min(max(self.levels.get(group, 0), count.min, least), count.max)
            for group, count in self.ranges(config).items()
        }

    def forget_outdated_scales(self, config: Config) -> None:
        stated = self.stated(config)
        self.scaled = {g: scale for g, scale in self.scaled.items() if stated.get(g) == scale[1]}

    def handover(self) -> dict[str, Any]:
        """What outlasts a swap, as JSON."""
        scaled = {g: [[c.min, c.max] for c in scale] for g, scale in self.scaled.items()}
        return {"scaled": scaled, "levels": self.levels, "paused": self.paused}

    def inherit(self, handover: Mapping[str, Any]) -> None:
        self.scaled = {
            g: (Count(*to), Count(*over)) for g, (to, over) in handover["scaled"].items()
        }
        self.levels, self.paused = handover["levels"], handover["paused"]
