"""A traceback as frames, so that the app's own stand out from those of libraries."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

_PYTHON_FRAME = re.compile(r'  File "(.*)", line (\d+)(?:, in (.*))?')
_RESQUE_FRAME = re.compile(r"(.*?):(\d+):in (.*)")
_LIBRARY = re.compile(r"/(?:site-packages|dist-packages|gems|lib/python3[\d.]*|jobpool)/|^<frozen")
_HEADING = "Traceback (most recent call last):"


@dataclass
class Frame:
    """A call, or without a `path` the text between calls."""

    text: str = ""  # of a call, its source
    path: str = ""
    line: str = ""
    function: str = ""
    raised: bool = False  # it is the innermost of the app's own

    @property
    def in_library(self) -> bool:
        return _LIBRARY.search(self.path) is not None


def sections(traceback: str, backtrace: Sequence[str]) -> list[tuple[bool, list[Frame]]]:
    """Runs of frames, innermost first, each with whether it lies in libraries."""
    frames = _from_python(traceback) if traceback else list(_from_resque(backtrace))
    own = [frame for frame in frames if frame.path and not frame.in_library]
    if not own:  # then there is nothing to fold the others away for
        return [(False, frames)] if frames else []
    own[0].raised = True
    return [(folded, list(run)) for folded, run in groupby(frames, lambda each: each.in_library)]


def _from_resque(backtrace: Sequence[str]) -> Iterator[Frame]:
    for line in backtrace:
        match = None if line.startswith("caused by ") else _RESQUE_FRAME.fullmatch(line)
        yield Frame("", *match.groups()) if match else Frame(line)  # type: ignore[arg-type]


def _from_python(traceback: str) -> list[Frame]:
    frames: list[Frame] = []
    for line in traceback.splitlines():
        if match := _PYTHON_FRAME.fullmatch(line):
            frames.append(Frame("", match[1], match[2], match[3] or ""))
        elif frames and frames[-1].path and line.startswith("  "):
            frames[-1].text += f"{line.removeprefix('    ')}\n" if line.strip(" ^~") else ""
        elif line and line != _HEADING and not line.startswith(("During handling", "The above")):
            if not frames or frames[-1].path:
                frames.append(Frame())
            frames[-1].text += f"{line}\n"
    if len(frames) > 1 and not frames[-1].path:
        frames.pop()  # the error itself, which the page shows above
    for frame in frames:
        frame.text = frame.text.rstrip() if frame.path else f"caused by {frame.text.rstrip()}"
    return frames[::-1] if any(frame.path for frame in frames) else [Frame(traceback)]
