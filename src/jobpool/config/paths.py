"""Where on this host a pool's private files go, as managers, commands and producers all see it."""

import os
import stat
from hashlib import sha256
from pathlib import Path

# sockaddr_un has room for 104 bytes on macOS; a few are left for a temporary suffix.
LONGEST_SOCKET_PATH = 96


def digest(*parts: object) -> str:
    """A short file name that stands for arbitrary text."""
    return sha256(ascii(parts).encode()).hexdigest()[:12]


def private_dir(path: Path) -> Path:
    """Make a directory that only this user can enter, or refuse one that is somebody else's."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if status.st_uid != os.geteuid() or path.lstat().st_uid not in (0, os.geteuid()):
        raise PermissionError(f"{path} belongs to another user; run as its owner or use another")
    if status.st_mode & 0o077:
        # Closing /tmp or /var/lib would lock everybody else out.
        if status.st_mode & stat.S_ISVTX or any(map(Path.is_dir, path.iterdir())):
            raise PermissionError(f"{path} is open to others and in use; name a folder of its own")
        path.chmod(0o700)
    return path


def fallback_home(uid: int) -> Path:
    """Not $TMPDIR, which differs between a service and the shell that steers it."""
    return Path(f"/tmp/jobpool-{uid}")


def state_homes() -> list[Path]:
    """The places for this user's run directories, best first."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return [Path(state, "jobpool"), fallback_home(os.geteuid())]


def socket_path(directory: Path, name: str) -> Path:
    """Where the socket that belongs to `directory` is: inside it, unless that is too deep."""
    path = directory.resolve() / name
    if len(bytes(path)) <= LONGEST_SOCKET_PATH:
        return path
    owner = directory.stat().st_uid if directory.exists() else os.geteuid()
    return fallback_home(owner) / f"{digest(str(path))}.sock"


def embedded_dir(url: str, base: Path = Path()) -> Path | None:
    """The data directory that `embedded[:DIR]` names; None for any other Redis."""
    scheme, _, directory = url.partition(":")
    if scheme != "embedded":
        return None
    return (base / Path(directory or ".jobpool").expanduser()).resolve()


def absolute_url(url: str, base: Path = Path()) -> str:
    """The same Redis, as it can be named from any working directory."""
    directory = embedded_dir(url, base)
    return f"embedded:{directory}" if directory else url


def embedded_socket(directory: Path) -> Path:
    return socket_path(directory, "redis.sock")
