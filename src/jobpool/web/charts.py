"""The geometry of a chart over time. Positions are in percent of the plot, from its top left."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from itertools import groupby, pairwise
from pathlib import PurePath
from typing import NamedTuple

from jobpool.queue.history import Deploy, History

COUNT_STEPS = [factor * 10**power for power in range(13) for factor in (1, 2, 5)]
SECOND_STEPS = [
    *(step / 1000 for step in COUNT_STEPS[:13]),  # up to 10 s
    *(15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200),
    *(step * 86400 for step in COUNT_STEPS),
]
MOST_LINES = 4
TICK_MINUTES = {"hour": 10, "day": 180, "week": 1440}


class Mark(NamedTuple):
    """A label at a place on an axis."""

    at: float
    text: str


class Sample(NamedTuple):
    """One period's place, and its value in words."""

    left: float
    when: str
    text: str
    deployed: str


@dataclass(frozen=True)
class Chart:
    """One value for each of a history's points, or None where there is none."""

    history: History
    values: Sequence[float | None]
    zone: tzinfo
    steps: Sequence[float]  # that the lines of its axis may be apart
    on_axis: Callable[[float], str]
    in_words: Callable[[float], str]

    @property
    def width(self) -> float:
        """Of one period."""
        return round(100 / len(self.values), 3)

    @property
    def is_empty(self) -> bool:
        return not any(self.values)

    def levels(self) -> list[Mark]:
        step, count = self._scale()
        return [
            Mark(round(100 - 100 * line / count, 2), self.on_axis(line * step) if line else "0")
            for line in range(count + 1)
        ]

    def ticks(self) -> Iterator[Mark]:
        """Round times, by the reader's clock."""
        first, minutes = self.history.points[0].start, TICK_MINUTES[self.history.span]
        tick = self._time(first).replace(hour=0, minute=0, second=0)
        while (place := self._x(tick.timestamp())) < 98:
            if place > 1:
                yield Mark(place, f"{tick:%a} {tick.day}" if minutes == 1440 else f"{tick:%H:%M}")
            tick += timedelta(minutes=minutes)

    def deploys(self) -> Iterator[tuple[Mark, float]]:
        """Each one's mark, and the room for a label on its left."""
        marks = sorted(Mark(self._x(each.at), _label(each)) for each in _releases(self.history))
        for before, mark in pairwise([Mark(0, ""), *marks]):
            yield mark, mark.at - before.at

    def samples(self) -> Iterator[Sample]:
        pattern, step = "%H:%M" if self.history.span == "hour" else "%a %H:%M", self.history.step
        deployed = {each.at // step * step: _label(each) for each in _releases(self.history)}
        for point, value in zip(self.history.points, self.values, strict=True):
            text = "no jobs" if value is None else self.in_words(value)
            when = self._time(point.start).strftime(pattern)
            yield Sample(self._x(point.start), when, text, deployed.get(point.start, ""))

    def line(self) -> str:
        return "".join(f"M{_joined(run)}h0" for run in self._runs())

    def area(self) -> str:
        return "".join(f"M{run[0][0]},100 {_joined(run)}V100Z" for run in self._runs())

    def bars(self) -> str:
        """The least is still high enough to be seen."""
        width = round(self.width * 0.7, 2)
        return "".join(
            f"M{x - width / 2:.2f},100V{min(y, 98.5)}h{width}V100Z"
            for run in self._runs()
            for x, y in run
            if y < 100
        )

    def _runs(self) -> Iterator[list[tuple[float, float]]]:
        """The places of neighbouring values."""
        top = math.prod(self._scale())
        for known, run in groupby(enumerate(self.values), lambda pair: pair[1] is not None):
            if known:
                yield [
                    (round((place + 0.5) * self.width, 2), 100 - math.ceil(each / top * 1e3) / 10)
                    for place, each in run
                    if each is not None
                ]

    def _scale(self) -> tuple[float, int]:
        """How far apart the axis's lines are, and how many there are above zero."""
        highest = max(filter(None, self.values), default=self.steps[0])
        step = next((step for step in self.steps if highest <= step * MOST_LINES), highest)
        return step, math.ceil(highest / step)

    def _x(self, moment: float) -> float:
        first, length = self.history.points[0].start, self.history.step * len(self.values)
        return round(100 * (moment - first) / length, 2)

    def _time(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment, self.zone)


def _releases(history: History) -> list[Deploy]:
    """The deploys, with those of one release in one period counted once."""
    distinct = {(each.release, each.at // history.step): each for each in history.deploys}
    return list(distinct.values())


def _label(deploy: Deploy) -> str:
    return f"deployed {PurePath(deploy.release).name[:16]}"


def _joined(places: Sequence[tuple[float, float]]) -> str:
    return " ".join(f"{x},{y:.1f}" for x, y in places)
