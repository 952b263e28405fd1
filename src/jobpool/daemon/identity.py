"""What a pool was started with, kept in its run directory for commands to know it by."""

import json
import os
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Self

from jobpool.config import Config
from jobpool.daemon.options import Selection
from jobpool.daemon.release import rebased, typed_directory
from jobpool.pool.run_dir import RunDir


@dataclass(frozen=True)
class Identity:
    """Paths are absolute."""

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
