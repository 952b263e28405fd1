"""`jobpool top`: the status, fitted to the terminal and drawn again until a key ends it."""

import contextlib
import os
import select
import signal
import sys
import termios
import textwrap
import time
import tty
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from jobpool.monitor import tables
from jobpool.monitor.status import Status, WorkerStatus
from jobpool.pool.processes import printable

BARS = "▁▂▃▄▅▆▇█"
ASCII_BARS = "_.-~=+*#"
COLOURS = {"busy": "green", "paused": "yellow", "starting": "yellow", "no group": "red"}
LABELS = 34  # columns beside a graph
REMARK_LINES = 4


class History:
    """Throughput and waiting time, one point for each status."""

    def __init__(self) -> None:
        self.rates: deque[float] = deque(maxlen=500)
        self.waits: deque[float] = deque(maxlen=500)
        self._last: tuple[float, dict[str, tuple[int, float]]] | None = None

    def add(self, status: Status, now: float) -> None:
        counts = {g.name: (sum(g.jobs.values()), g.waited) for g in status.groups}
        if self._last:
            then, before = self._last
            known = counts.keys() & before.keys()
            jobs, waited = (sum(counts[g][i] - before[g][i] for g in known) for i in (0, 1))
            served = [queue.oldest or 0 for queue in status.queues if queue.groups]
            self.rates.append(jobs / (now - then))
            self.waits.append(max([waited / jobs if jobs else 0, *served]))
        self._last = now, counts


def screen(
    status: Status, history: History, width: int, height: int, *, ascii_only: bool = False
) -> RenderableType:
    bars, span = ASCII_BARS if ascii_only else BARS, max(width - LABELS, 1)
    rates, waits = list(history.rates)[-span:] or [0], list(history.waits)[-span:] or [0]
    remarks = [
        _line(line, colour)
        for kind, colour in ((status.problems, "red"), (status.notes, "yellow"))
        for remark in kind
        for line in textwrap.wrap(printable(remark), max(width, 20), max_lines=2)
    ]
    head = [
        _line(tables.headline(status), "bold" if status.healthy else "bold red"),
        *remarks[:REMARK_LINES],
        _line(tables.totals(status)),
        _graph("jobs/s", rates, f"{rates[-1]:,.0f}", f"{max(rates):,.0f}", span, bars),
        _graph("wait", waits, tables.duration(waits[-1]), tables.duration(max(waits)), span, bars),
    ]
    groups = sorted(status.groups, key=lambda g: (g.ready >= g.wanted, -g.busy))
    queues = sorted(status.queues, key=lambda q: (not q.groups, -(q.oldest or 0)))
    workers = sorted(status.workers, key=_urgency)
    shown = {
        "groups": tables.groups(groups),
        "queues": tables.queues(queues[:height]),
        "workers": tables.workers(workers[:height]),
    }
    # Each table has a blank line and a heading, and the last line is the footer.
    sizes = len(groups), len(queues), len(workers)
    rooms = share(height - len(head) - 2 * len(shown) - 1, sizes)
    body: list[RenderableType] = []
    for table, room in zip(shown.values(), rooms, strict=True):
        body += [Text(), _table(table._replace(rows=table.rows[:room]), width)]
    hidden = {name: size - room for name, size, room in zip(shown, sizes, rooms, strict=True)}
    return Group(*head, *body, _footer(status, hidden))


def share(lines: int, wishes: Sequence[int]) -> list[int]:
    """Equal parts, with what a short table leaves going to the longer ones."""
    rooms = list(wishes)
    for served, index in enumerate(sorted(range(len(wishes)), key=wishes.__getitem__)):
        rooms[index] = min(wishes[index], max(lines, 0) // (len(wishes) - served))
        lines -= rooms[index]
    return rooms


def _urgency(worker: WorkerStatus) -> tuple[float, int]:
    return -(worker.running_for or 0), -(worker.memory or 0)


def _line(text: str, style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="crop")  # as Text, so never read as markup


def _graph(name: str, points: Sequence[float], last: str, peak: str, span: int, bars: str) -> Text:
    top = max(points) or 1
    graph = "".join(bars[round(max(point, 0) / top * (len(bars) - 1))] for point in points)
    line = _line(f"{name:7}{last:>9}  ")
    return line.append(graph.rjust(span), "cyan").append(f"  peak {peak}", "dim")


def _table(table: tables.Table, width: int) -> Table:
    """Names give way to figures: the widest column of words is cut until all fit."""
    headings = [column.lstrip(">") for column in table.columns]
    widths = [max(map(cell_len, cells)) for cells in zip(headings, *table.rows, strict=True)]
    words = [index for index, column in enumerate(table.columns) if not column.startswith(">")]
    for _ in range(sum(widths) + 2 * (len(widths) - 1) - width):
        widest = max(words, key=widths.__getitem__)
        widths[widest] = max(widths[widest] - 1, 1)

    drawn = Table(box=None, pad_edge=False, header_style="bold")
    for index, heading in enumerate(headings):
        justify: Any = "left" if index in words else "right"
        drawn.add_column(heading, justify=justify, width=widths[index], no_wrap=True)
    for row in table.rows:
        drawn.add_row(*(Text(cell, COLOURS.get(cell, "")) for cell in row))
    return drawn


def _footer(status: Status, hidden: dict[str, int]) -> Text:
    states = Counter(worker.state for worker in status.workers)
    parts = [", ".join(f"{count} {state}" for state, count in sorted(states.items()))]
    if left_out := [
        f"{count} {name[:-1] if count == 1 else name}" for name, count in hidden.items() if count
    ]:
        parts.append(f"not shown: {', '.join(left_out)}")
    return _line("; ".join(filter(None, ["q quits", *parts])), "dim")


def watch(observe: Callable[[], Status], interval: float) -> None:
    console, history = Console(), History()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is restored
    with (
        contextlib.suppress(KeyboardInterrupt),
        _single_keys() as keyboard,
        Live(console=console, screen=True, auto_refresh=False) as live,
    ):
        while True:
            due = time.monotonic() + interval
            history.add(status := observe(), time.monotonic())
            drawn = screen(status, history, *console.size, ascii_only=console.options.ascii_only)
            live.update(drawn, refresh=True)
            while select.select([keyboard], [], [], max(due - time.monotonic(), 0))[0]:
                if os.read(keyboard, 1) in (b"q", b"Q", b""):
                    return


@contextlib.contextmanager
def _single_keys() -> Iterator[int]:
    keyboard = sys.stdin.fileno()
    before = termios.tcgetattr(keyboard)
    try:
        tty.setcbreak(keyboard)
        yield keyboard
    finally:
        termios.tcsetattr(keyboard, termios.TCSADRAIN, before)
