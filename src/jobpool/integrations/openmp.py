"""GNU OpenMP, as in scikit-learn: a fork would wait for its parent's threads, so they end first."""

import contextlib
import ctypes
import os
import re
from collections.abc import Callable
from pathlib import Path

OMP_PAUSE_SOFT = 1  # which keeps settings such as the number of threads

_pauses: list[Callable[[int], object]] = []


def note_runtimes() -> None:
    """Find the copies of libgomp that are loaded: each wheel brings its own."""
    _pauses.clear()
    with contextlib.suppress(FileNotFoundError):  # elsewhere OpenMP is LLVM's, which survives
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
        for path in set(re.findall(r" (/.*/libgomp[^/\n]*)$", maps, re.MULTILINE)):
            with contextlib.suppress(OSError, AttributeError):  # deleted since, or before GCC 9
                _pauses.append(ctypes.CDLL(path, os.RTLD_NOLOAD).omp_pause_resource_all)


def end_threads() -> None:
    """Before a fork. The next parallel region starts new ones."""
    for pause in _pauses:
        pause(OMP_PAUSE_SOFT)
