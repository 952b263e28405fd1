"""The code that this manager runs, and the command that would run whatever is deployed now."""

import contextlib
import os
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Invocation:
    """How this process was started, with symlinks left as they were typed."""

    command: list[str]
    directory: str
    environment: dict[str, str]

    @classmethod
    def of_this_process(cls) -> "Invocation":
        return cls(_typed_command(), typed_directory(), dict(os.environ))


def typed_directory() -> str:
    """The working directory by way of its `current` symlink, if it has one.

    A shell says so in $PWD. Init systems do not, so the link is looked for where deploys put it.
    """
    real = Path.cwd()
    beside = [parent / "current" for parent in real.parents[:2]]
    for candidate in (Path(os.environ.get("PWD", "")), *Path(sys.argv[0]).parents, *beside):
        with contextlib.suppress(OSError):
            if candidate.is_absolute() and candidate.samefile(real):
                return str(candidate)
    return str(real)


def pin_release() -> None:
    """Resolve `current` in every import path, so that late imports come from this release."""
    sys.path[:] = [os.path.realpath(entry) for entry in sys.path]
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__path__")
        if isinstance(path, list):
            path[:] = map(os.path.realpath, path)
    folder, name = os.path.split(sys.executable)
    sys.executable = os.path.join(os.path.realpath(folder), name)  # the last link makes it a venv


def _typed_command() -> list[str]:
    """A script's `#!` line names its own release's Python, so the script must be run afresh."""
    with contextlib.suppress(OSError), open(sys.argv[0], "rb") as script:
        head = script.read(1024)
        by_its_first_line = head.startswith(b"#!") and os.fsencode(sys.orig_argv[0]) in head
        if (
            by_its_first_line
            and os.path.isabs(sys.orig_argv[0])
            and os.access(script.name, os.X_OK)
        ):
            return list(sys.argv)
    return list(sys.orig_argv)
