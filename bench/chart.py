"""Results as an SVG chart: a panel of bars for each row of the table, the best on top."""

import math
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bench.contenders import LIMIT
from bench.report import number, title
from bench.results import OURS, Results, Row

COLUMNS = 3
COLOURS = {OURS: "#0969da", LIMIT: "#d8dee4"}
PEER_COLOUR = "#8c959f"
# Text stays text, and the same results give the same file.
STYLE: dict[Any, object] = {"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "bench"}


def draw(results: Results, path: Path) -> None:
    lines = math.ceil(len(results.rows) / COLUMNS)
    with matplotlib.rc_context(STYLE):
        height = lines * (0.6 + 0.18 * len(results.subjects))
        figure = Figure(figsize=(12, height), layout="constrained")
        for index, row in enumerate(results.rows, start=1):
            _panel(figure.add_subplot(lines, COLUMNS, index), row)
        figure.savefig(path, metadata={"Date": None})


def _panel(axes: Axes, row: Row) -> None:
    subjects = sorted(row.samples, key=row.value, reverse=not row.more_is_better)
    values = [row.value(subject) for subject in subjects]
    lengths = [value if math.isfinite(value) else 0 for value in values]
    colours = [COLOURS.get(subject, PEER_COLOUR) for subject in subjects]
    bars = axes.barh([title(subject) for subject in subjects], lengths, color=colours)
    axes.bar_label(bars, [number(value) for value in values], padding=3)
    better = "more" if row.more_is_better else "less"
    axes.set_title(f"{row.label}\n{row.unit}, {better} is better", loc="left", fontsize=9)
    axes.set_xlim(0, max(lengths) * 1.2 or 1)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
