"""The code that this manager runs, and the command that would run whatever is deployed now."""

import contextlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from jobpool.pool.control import Refused


@dataclass(frozen=True)
class Invocation:
    """How this process was started, with symlinks left as they were typed."""

    command: list[str]
    directory: str
    environment: dict[str, str]
    keeps_terminal: bool  # whether a successor stays in this process group, for `breakpoint()`

    @classmethod
    def of_this_process(cls, *, keeps_terminal: bool = False) -> "Invocation":
        directory = typed_directory()
        program, *arguments = _typed_command()
        # An activated virtual environment puts its own release on PATH, not `current`.
        command = [rebased(program, os.getcwd(), directory), *arguments]
        return cls(command, directory, {**os.environ}, keeps_terminal)


def typed_directory() -> str:
    """The working directory by way of its `current` symlink, if it has one.

    A shell says so in $PWD. Init systems do not, so the link is looked for where deploys put it.
    It stands for every folder in `releases`, so that a pool started in any of them is the one pool.
    """
    real, typed = Path.cwd(), Path(os.environ.get("PWD", ""))
    with contextlib.suppress(OSError):
        if typed.is_absolute() and typed != real and typed.samefile(real):
            return str(typed)
    owners = (0, os.geteuid(), real.stat().st_uid)  # not a link that a stranger left in /tmp
    for link in (*(parent / "current" for parent in real.parents), *Path(sys.argv[0]).parents):
        with contextlib.suppress(OSError):
            if link.is_absolute() and link.is_symlink() and link.lstat().st_uid in owners:
                linked = Path(os.path.realpath(link))
                for folder in (real, *real.parents):
                    if folder == linked or _are_releases_of_one_app(folder, linked):
                        return str(link / real.relative_to(folder))
    return str(real)


def release_name() -> str:
    """JOBPOOL_RELEASE; else its folder's name in `releases`; else its commit; else its folder."""
    here = Path.cwd()
    folders = (here, *here.parents)
    in_releases = next((each.name for each in folders if each.parent.name == "releases"), None)
    if name := os.environ.get("JOBPOOL_RELEASE") or in_releases:
        return name
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        if any((folder / ".git").exists() for folder in folders):
            command = ["git", "rev-parse", "--short", "HEAD"]
            git = subprocess.run(command, capture_output=True, check=True, text=True, timeout=5)
            return git.stdout.strip()
    return str(here)


def refuse_if_left_behind() -> None:
    """A shell stays in the old release when `current` moves on, and would deploy that again."""
    directory, real = typed_directory(), os.getcwd()
    if directory == os.environ.get("PWD") and os.path.realpath(directory) != real:
        problem = f"this shell is still in {real}, though {directory} has moved on"
        raise Refused(f"{problem}; run `cd {directory}` first", status=2)


def rebased(path: str, release: str, link: str) -> str:
    """A path inside a release, by way of the link to it. Any other is returned as it is."""
    inside = Path(path).is_relative_to(release)
    return str(link / Path(path).relative_to(release)) if inside else path


def pin_release() -> None:
    """Resolve `current` in every import path, so that late imports come from this release."""
    sys.path[:] = [os.path.realpath(entry) for entry in sys.path]
    for module in list(sys.modules.values()):
        path = getattr(module, "__dict__", {}).get("__path__")
        if isinstance(path, list):
            path[:] = map(os.path.realpath, path)
    sys.prefix, sys.exec_prefix = map(os.path.realpath, (sys.prefix, sys.exec_prefix))
    folder, name = os.path.split(sys.executable)
    sys.executable = os.path.join(os.path.realpath(folder), name)  # the last link makes it a venv


def _are_releases_of_one_app(one: Path, other: Path) -> bool:
    return one.parent == other.parent and one.parent.name == "releases"


def _typed_command() -> list[str]:
    """A script's `#!` line names its own release's Python, so the script must be run afresh."""
    python, script = sys.orig_argv[0], sys.argv[0]
    with contextlib.suppress(OSError), open(script, "rb") as file:
        head = file.read(1024)  # pip puts a long path on the second line
        names_this_python = head.startswith(b"#!") and os.fsencode(python) in head
        if names_this_python and os.path.isabs(python) and os.access(script, os.X_OK):
            return [script if os.sep in script else f"./{script}", *sys.argv[1:]]
    return list(sys.orig_argv)
