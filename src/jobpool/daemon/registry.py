"""Which run directory is whose. A pool is found by its directory, never by scanning processes."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, fields, replace
from itertools import chain
from pathlib import Path
from typing import Self

import psutil

from jobpool.config import Config, ConfigError
from jobpool.config.paths import digest, private_dir, state_homes
from jobpool.daemon.options import DAEMON_PIDFILE, Selection
from jobpool.daemon.pidfile import owner_of
from jobpool.daemon.release import rebased, typed_directory
from jobpool.pool.control import Refused
from jobpool.pool.locks import LockFile
from jobpool.pool.run_dir import CURRENT, RunDir


@dataclass(frozen=True)
class Identity:
    """What a pool was started with, as pool.json keeps it for commands. Paths are absolute."""

    appname: str
    environment: str | None
    directory: str  # as typed
    release: str  # the same, resolved
    config: str | None
    pidfile: str | None
    lock: str | None

    @classmethod
    def of(cls, wish: Selection, config: Config) -> Self:
        directory = Path(typed_directory())
        folder = directory.parent if directory.name == "current" else directory
        return cls(
            wish.appname or folder.name,
            config.environment,
            str(directory),
            os.getcwd(),
            *(os.path.abspath(p) if p else None for p in (config.path, wish.pidfile, wish.lock)),
        )

    @classmethod
    def read(cls, run_dir: RunDir) -> Self:
        stored = json.loads(run_dir.identity.read_text())
        return cls(*(stored.get(field.name) for field in fields(cls)))

    def write(self, run_dir: RunDir) -> None:
        draft = run_dir.identity.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(asdict(self)))
        draft.replace(run_dir.identity)

    def fits(self, wish: Selection) -> bool:
        names = ((wish.appname, self.appname), (wish.environment, self.environment))
        return all(given in (None, own) for given, own in names)

    def is_named_by(self, wish: Selection) -> bool:
        return self._same(wish.pidfile, self.pidfile) or self._same(wish.lock, self.lock)

    def has_config(self, path: str) -> bool:
        return self._same(path, self.config)

    def is_here(self) -> bool:
        """Also in a shell that entered `current` when it still led to an earlier release."""
        here, typed = Path.cwd(), os.environ.get("PWD")
        left_behind = typed == self.directory != self.release
        if left_behind and here.parent == Path(self.release).parent:
            return True
        return str(here) in (self.release, os.path.realpath(self.directory))

    def _same(self, given: str | None, own: str | None) -> bool:
        """A file in the pool's release also goes by its name in the release that is now current."""
        if given is None or own is None:
            return False
        moved = rebased(own, self.release, self.directory)
        return os.path.realpath(given) in map(os.path.realpath, (own, moved))


NOT_RUNNING = 3


def manager_of(run_dir: RunDir) -> int | None:
    """Not for use in a manager: closing the file would drop its own locks."""
    try:
        locks = LockFile(run_dir.managers, create=False)
    except FileNotFoundError:
        return None
    except PermissionError:
        raise _somebody_elses(run_dir.path) from None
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


def run_dir_for(wish: Selection, config: Config) -> RunDir:
    """Where a pool that is started like this belongs."""
    if stated := config.settings.run_dir:
        return _stated(stated)
    wish = replace(wish, environment=config.environment)
    for run_dir, identity in chain(running_pools(), _named_by(wish.pidfile)):
        if identity.is_named_by(wish) and identity.fits(wish):
            return run_dir
    name = digest(os.uname().nodename, wish.environment, wish.appname or typed_directory())
    return RunDir(_home().resolve() / name)


def find_pool(wish: Selection) -> RunDir:
    """The one running pool that fits what a command was given."""
    try:
        config = wish.read_config()
        stated, in_an_app = config.settings.run_dir, config.path is not None
        environment = config.environment
    except ConfigError:  # a pool must be within reach while its file is broken
        stated, in_an_app = wish.run_dir or os.getenv("JOBPOOL_RUN_DIR"), True
        environment = wish.environment or os.getenv("JOBPOOL_ENV")
    if stated:
        run_dir = _stated(stated)
        if manager_of(run_dir) is None:
            raise Refused(f"no pool is running in {run_dir.path}", NOT_RUNNING)
        return run_dir

    everyone = dict(running_pools())
    wish = replace(wish, environment=environment, config=wish.config or os.getenv("JOBPOOL_CONFIG"))

    def meant(candidates: Iterable[tuple[RunDir, Identity]]) -> dict[RunDir, Identity]:
        return {run_dir: pool for run_dir, pool in candidates if _meant(pool, wish, in_an_app)}

    pools = meant(everyone.items()) or meant(_named_by(wish.pidfile or DAEMON_PIDFILE))
    pools = {run_dir: pool for run_dir, pool in pools.items() if pool.is_here()} or pools
    if len(pools) == 1:
        return next(iter(pools))
    if pools:
        raise Refused(f"several pools fit; choose one:\n{_listing(pools)}", status=2)
    others = f" that fits; these are:\n{_listing(everyone)}" if everyone else ""
    raise Refused(f"no pool is running{others}", NOT_RUNNING)


def register(run_dir: RunDir) -> None:
    """Let commands find a run directory that lies elsewhere. Without this they need --run-dir."""
    with contextlib.suppress(OSError):
        if not _is_in_a_home(run_dir):
            (_home() / digest(str(run_dir.path))).symlink_to(run_dir.path)


def remove(run_dir: RunDir) -> None:
    for path in (*run_dir.files(), *(home / digest(str(run_dir.path)) for home in state_homes())):
        with contextlib.suppress(OSError):
            path.unlink()
    if _is_in_a_home(run_dir):
        with contextlib.suppress(OSError):
            run_dir.path.rmdir()


def _named_by(pidfile: str | None) -> Iterator[tuple[RunDir, Identity]]:
    """The pool that holds it, which may be another user's or have another home."""
    if not (pidfile and os.path.isfile(pidfile) and (pid := owner_of(Path(pidfile)))):
        return
    try:
        paths = {Path(file.path) for file in psutil.Process(int(pid)).open_files()}
    except psutil.AccessDenied:
        raise _somebody_elses(pidfile) from None
    except (psutil.NoSuchProcess, ValueError):
        return
    for path in paths:
        if path == (run_dir := RunDir(path.parent)).managers:
            yield run_dir, Identity.read(run_dir)


def _somebody_elses(path: Path | str) -> PermissionError:
    return PermissionError(f"the pool of {path} is another user's; run this as that user or root")


def _meant(pool: Identity, wish: Selection, in_an_app: bool) -> bool:
    if not pool.fits(wish):
        return False
    if wish.pidfile or wish.lock:
        return pool.is_named_by(wish)
    if wish.config:
        return pool.has_config(wish.config)
    # In one app's folder, never another app's pool.
    return bool(wish.appname) or not in_an_app or pool.is_here()


def _stated(path: str) -> RunDir:
    return RunDir(Path(path).expanduser().resolve())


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
