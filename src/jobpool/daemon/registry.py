"""Which run directory is whose. A pool is found by its directory, never by scanning processes."""

import contextlib
import json
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from jobpool.config import ConfigError
from jobpool.config.places import digest, private_dir, state_homes
from jobpool.daemon.options import Selection
from jobpool.daemon.release import typed_directory
from jobpool.pool.control import Refused
from jobpool.pool.locks import LockFile
from jobpool.pool.run_dir import CURRENT, RunDir

NOT_RUNNING = 3


@dataclass(frozen=True)
class Identity:
    """What a pool was started with. Paths are absolute."""

    appname: str
    environment: str | None
    directory: str  # as typed
    release: str  # the same, resolved
    config: str | None
    pidfile: str | None
    lock: str | None
    embedded: str | None

    def write(self, run_dir: RunDir) -> None:
        draft = run_dir.identity.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(run_dir.identity)

    @classmethod
    def read(cls, run_dir: RunDir) -> "Identity":
        stored = json.loads(run_dir.identity.read_text())
        return cls(*(stored.get(field.name) for field in fields(cls)))

    def fits(self, wish: Selection) -> bool:
        names = ((wish.appname, self.appname), (wish.environment, self.environment))
        return all(given in (None, own) for given, own in names)

    def is_named_by(self, wish: Selection) -> bool:
        return self._same(wish.pidfile, self.pidfile) or self._same(wish.lock, self.lock)

    def has_config(self, path: str | None) -> bool:
        return self._same(path, self.config)

    def is_here(self) -> bool:
        return os.getcwd() in (self.release, os.path.realpath(self.directory))

    def _same(self, given: str | None, own: str | None) -> bool:
        """A file in the pool's release also goes by its name in the release that is now current."""
        if given is None or own is None:
            return False
        moved = os.path.join(self.directory, os.path.relpath(own, self.release))
        return os.path.realpath(given) in map(os.path.realpath, (own, moved))


def manager_of(run_dir: RunDir) -> int | None:
    """Not for use in a manager: closing the file would drop its own locks."""
    try:
        locks = LockFile(run_dir.managers, create=False)
    except FileNotFoundError:
        return None
    with contextlib.closing(locks):
        current = locks.holder(CURRENT)
        # Both bytes at one look, or a takeover between two looks would seem to be nobody.
        return locks.holder(CURRENT, 2) if current is None else current


def running_pools() -> Iterator[tuple[RunDir, Identity]]:
    for home in state_homes():
        with contextlib.suppress(OSError):
            if home.stat().st_uid == os.geteuid():
                for entry in sorted(home.iterdir()):
                    with contextlib.suppress(OSError, ValueError):
                        if not entry.exists():
                            entry.unlink()  # a link to a run directory that has been deleted
                        elif manager_of(run_dir := RunDir(entry.resolve())) is not None:
                            yield run_dir, Identity.read(run_dir)


def run_dir_for_start(wish: Selection, stated: str | None, environment: str | None) -> RunDir:
    if stated:
        return RunDir(Path(stated).expanduser().resolve())
    for run_dir, identity in running_pools():
        if identity.is_named_by(wish) and identity.fits(wish):
            return run_dir
    name = digest(os.uname().nodename, environment, wish.appname or typed_directory())
    return RunDir(_home().resolve() / name)


def find_pool(wish: Selection) -> RunDir:
    """The one running pool that fits what a command was given."""
    try:
        config = wish.read_config()
        stated, has_config = config.settings.run_dir, config.path is not None
    except ConfigError:  # a pool must be within reach while its file is broken
        stated, has_config = wish.run_dir or os.environ.get("JOBPOOL_RUN_DIR"), True
    if stated:
        run_dir = RunDir(Path(stated).expanduser().resolve())
        if manager_of(run_dir) is None:
            raise Refused(f"no pool is running in {run_dir.path}", NOT_RUNNING)
        return run_dir

    everyone = dict(running_pools())
    pools = {run_dir: pool for run_dir, pool in everyone.items() if pool.fits(wish)}
    if wish.pidfile or wish.lock:
        pools = {run_dir: pool for run_dir, pool in pools.items() if pool.is_named_by(wish)}
    elif path := wish.config or os.environ.get("JOBPOOL_CONFIG"):
        pools = {run_dir: pool for run_dir, pool in pools.items() if pool.has_config(path)}
    elif has_config and not wish.appname:  # in one app's folder, never another app's pool
        pools = {run_dir: pool for run_dir, pool in pools.items() if pool.is_here()}
    pools = {run_dir: pool for run_dir, pool in pools.items() if pool.is_here()} or pools
    if len(pools) == 1:
        return next(iter(pools))
    if pools:
        raise Refused(f"several pools fit; choose one:\n{_listing(pools)}", status=2)
    others = f" that fits; these are:\n{_listing(everyone)}" if everyone else ""
    raise Refused(f"no pool is running{others}", NOT_RUNNING)


def enlist(run_dir: RunDir) -> None:
    """Let commands find a run directory that lies elsewhere. Without this they need --run-dir."""
    with contextlib.suppress(OSError):
        if not _is_in_a_home(run_dir):
            (_home() / digest(str(run_dir.path))).symlink_to(run_dir.path)


def dissolve(run_dir: RunDir) -> None:
    for path in (*run_dir.files(), *(home / digest(str(run_dir.path)) for home in state_homes())):
        with contextlib.suppress(OSError):
            path.unlink()
    if _is_in_a_home(run_dir):
        with contextlib.suppress(OSError):
            run_dir.path.rmdir()


def _home() -> Path:
    preferred, fallback = state_homes()
    with contextlib.suppress(OSError):
        if preferred.is_absolute():
            return private_dir(preferred)
    return private_dir(fallback)


def _is_in_a_home(run_dir: RunDir) -> bool:
    return run_dir.path.parent in [home.resolve() for home in state_homes()]


def _listing(pools: dict[RunDir, Identity]) -> str:
    return "\n".join(
        f"  --run-dir {run_dir.path}  {pool.appname}, {pool.environment or 'no environment'}, "
        f"in {pool.directory}"
        for run_dir, pool in pools.items()
    )
