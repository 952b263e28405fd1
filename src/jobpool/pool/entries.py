"""A file of entries of one size, which its writer maps, so that a change costs no system call."""

import contextlib
import mmap
import os
from collections.abc import Iterator
from pathlib import Path

IN_USE = b"\1" * 8  # ends each entry that is complete, and keeps numbers aligned


class Entries:
    """Up to `most` entries. Trouble with the disk fails no job: its entry is just not seen."""

    def __init__(self, path: Path, size: int, most: int) -> None:
        self.path, self._size, self._most = path, size, most
        self._stride = size + len(IN_USE)
        self._map: memoryview | None = None

    def read(self) -> Iterator[bytes]:
        """Not through a map: on a full tmpfs, even a look at an unwritten page is a SIGBUS."""
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            while (entry := file.read(self._stride))[self._size :] == IN_USE:
                yield entry[: self._size]

    def open(self, index: int, content: bytes | None = None) -> memoryview:
        """An entry to change in place: one that has been read, or the next, with this content."""
        start = index * self._stride
        with contextlib.suppress(OSError):
            if index < self._most and (view := self._prepare(start, content)):
                return view[start : start + self._size]
        return memoryview(bytearray(self._size))

    def _prepare(self, start: int, content: bytes | None) -> memoryview | None:
        descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if content and os.pwrite(descriptor, content + IN_USE, start) < self._stride:
                return None
            if self._map is None:
                os.ftruncate(descriptor, self._most * self._stride)  # sparse
                self._map = memoryview(mmap.mmap(descriptor, 0))
            return self._map
        finally:
            os.close(descriptor)


def fitted(text: str) -> bytes:
    """For a field of the format `256p`, which cuts it as a row does."""
    return text.encode(errors="backslashreplace")[:255]
