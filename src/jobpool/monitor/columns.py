"""Rows of text, lined up for a terminal."""

from collections.abc import Container, Iterator, Sequence

from rich.cells import cell_len

WIDEST_PADDING = 48  # one long name must not push all other rows off the screen


def aligned(rows: Sequence[Sequence[str]], flush_right: Container[int] = ()) -> Iterator[str]:
    widths = [min(max(map(cell_len, cells)), WIDEST_PADDING) for cells in zip(*rows, strict=True)]
    for row in rows:
        padded = []
        for column, (width, cell) in enumerate(zip(widths, row, strict=True)):
            padding = " " * (width - cell_len(cell))
            padded.append(padding + cell if column in flush_right else cell + padding)
        yield "  ".join(padded).rstrip()
