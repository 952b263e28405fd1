"""The record of a run, which is what the JSON file holds."""

import math
from statistics import median

from msgspec import Struct

from bench.contenders import LIMIT

OURS = "jobpool"


class Row(Struct):
    label: str
    unit: str
    samples: dict[str, list[float | None]] = {}  # by subject; None if the event never came

    @property
    def more_is_better(self) -> bool:
        return self.unit.endswith("/s")

    def value(self, subject: str) -> float:
        """The median, but the worst for a count of jobs: one lost in any round has to show."""
        samples = [math.inf if sample is None else sample for sample in self.samples[subject]]
        return max(samples) if self.unit == "jobs" else median(samples)

    def best_peer(self) -> str | None:
        peers = [name for name in self.samples if name not in (OURS, LIMIT)]
        finite = [name for name in peers if math.isfinite(self.value(name))]
        return (max if self.more_is_better else min)(finite, key=self.value, default=None)


class Results(Struct):
    suite: str
    command: str
    machine: str
    versions: dict[str, str]
    rounds: int
    subjects: list[str]
    rows: list[Row] = []
    failures: list[str] = []

    def leads(self, peer: str, labels: list[str]) -> bool:
        return any(row.best_peer() == peer for row in self.rows if row.label in labels)

    def add(self, subject: str, label: str, unit: str, value: float | None) -> None:
        row = next((row for row in self.rows if row.label == label), None)
        if row is None:
            self.rows.append(row := Row(label, unit))
        row.samples.setdefault(subject, []).append(value)
