"""Workers' notes in words, each with its remedy."""

import time
from collections.abc import Iterator

from jobpool.pool.notes import LateImport, Notes, OverMemory

MIB = 2**20
NOTABLE_SECONDS, NOTABLE_MEMORY = 0.02, 5 * MIB
MOST_NAMED = 8


def on_late_imports(notes: Notes) -> Iterator[str]:
    late = sorted(notes.read(LateImport), key=lambda each: -each.seconds)
    seconds, memory = sum(each.seconds for each in late), sum(each.memory for each in late)
    if seconds < NOTABLE_SECONDS and memory < NOTABLE_MEMORY:
        return
    named = late[:MOST_NAMED]
    costs = ", ".join(
        f"{each.module} ({each.seconds * 1000:,.0f}ms, {each.memory / MIB:.1f}MiB)"
        for each in named
    )
    more = f" and {len(late) - len(named)} cheaper modules" if len(late) > len(named) else ""
    line = ", ".join([*late[0].preloaded, *(each.module for each in named)])
    yield (
        f"jobs import {costs}{more} late, which each worker or job's process pays for again; "
        f"to preload, write `app: [{line}]` under `settings:` and swap"
    )


def on_memory(notes: Notes, window: float) -> Iterator[str]:
    for note in notes.read(OverMemory):
        if note.at < time.monotonic() - window:
            continue
        remedy = "raise max_memory"
        if note.copied > note.used / 2:
            remedy = (
                f"{note.copied / MIB:.0f}MiB of that is preloaded data, which Python copies when a "
                f"job so much as reads it; {remedy}, or keep the data in bytes or a NumPy array"
            )
        yield (
            f"max_memory ({note.limit / MIB:.0f}MiB) replaced a worker of {note.group} after only "
            f"{note.jobs} job(s), at {note.used / MIB:.0f}MiB; {remedy}"
        )
