"""Results as a Markdown table."""

import math
import re
from pathlib import Path

from bench.contenders import CONTENDERS, LIMIT
from bench.results import OURS, Results, Row


def number(value: float | None) -> str:
    """To three significant digits."""
    if value is None or math.isinf(value):
        return "no"
    return f"{float(f'{value:.3g}'):,g}" if value < 1e5 else f"{float(f'{value:.3g}'):,.0f}"


def title(subject: str) -> str:
    return CONTENDERS[subject].title if subject in CONTENDERS else subject


def table(results: Results) -> str:
    lines = _pairs(results) if results.suite == "ratios" else _columns(results)
    lines.insert(1, ["---", *["---:"] * (len(lines[0]) - 1)])
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), "", _notes(results), ""])


def _pairs(results: Results) -> list[list[str]]:
    lines = [["Measure", title(OURS), "Beside", "Its figure", "Ratio"]]
    for row in results.rows:
        for other in row.samples.keys() - {OURS} if OURS in row.samples else ():
            ours, theirs = row.value(OURS), row.value(other)
            cells = [_cell(row, subject, results.rounds) for subject in (OURS, other)]
            figures = [cells[0], title(other), cells[1], f"{number(ours / theirs)}x"]
            lines.append([f"{row.label} ({row.unit})", *figures])
    return lines


def _columns(results: Results) -> list[list[str]]:
    compared = results.suite == "peers"
    head = ["Measure", *map(title, results.subjects)]
    if compared:
        head += ["Lead over the best peer", "Against the limit"]
    lines = [head]
    for row in results.rows:
        cells = [_cell(row, subject, results.rounds) for subject in results.subjects]
        ratios = [_lead(row), _against_limit(row)] if compared else []
        lines.append([f"{row.label} ({row.unit})", *cells, *ratios])
    return lines


def _cell(row: Row, subject: str, rounds: int) -> str:
    if subject not in row.samples:
        return ""
    return number(row.value(subject)) + ("†" if len(row.samples[subject]) < rounds else "")


def _lead(row: Row) -> str:
    peer = row.best_peer()
    if peer is None or OURS not in row.samples:
        return ""
    ours, theirs = row.value(OURS), row.value(peer)
    return f"{number(ours / theirs if row.more_is_better else theirs / ours)}x {title(peer)}"


def _against_limit(row: Row) -> str:
    both = {OURS, LIMIT} <= row.samples.keys()
    return f"{number(row.value(OURS) / row.value(LIMIT))}x" if both else ""


def _notes(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results.versions.items())
    notes = [f"`{results.command}` on {results.machine}; {versions}."]
    if results.rounds > 1:
        notes.append(f"Medians of {results.rounds} interleaved rounds.")
        if any(row.unit == "jobs" for row in results.rows):
            notes.append("Counts of jobs are those of the worst round.")
    if any(len(each) < results.rounds for row in results.rows for each in row.samples.values()):
        notes.append("† Fewer rounds, as this trial is slow.")
    if results.suite == "peers":
        notes.append("A lead below 1x means that the peer wins.")
        notes.append("The limit is a bare BLPOP, or one process that only imports the app.")
    if results.failures:
        notes.append(f"**Failed: {', '.join(results.failures)}.**")
    return "\n".join(notes)


def replace_table(page: Path, results: Results) -> None:
    """Put the table between `<!-- bench:SUITE -->` and `<!-- /bench:SUITE -->`."""
    start, end = f"<!-- bench:{results.suite} -->", f"<!-- /bench:{results.suite} -->"
    block = f"{start}\n{table(results)}{end}"
    text, found = re.subn(f"{start}.*?{end}", lambda _: block, page.read_text(), flags=re.DOTALL)
    if not found:
        raise ValueError(f"{page} has no {start} and {end}")
    page.write_text(text)
