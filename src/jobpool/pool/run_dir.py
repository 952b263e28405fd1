"""The files through which a pool's processes, of any generation, find each other."""

import mmap
import os
from dataclasses import dataclass
from pathlib import Path

from jobpool.config.paths import digest, socket_path

# Bytes of the managers' lock file.
CURRENT, STARTING = 0, 1


@dataclass(frozen=True)
class RunDir:
    """A pool's run directory, and the names in it."""

    path: Path

    @property
    def managers(self) -> Path:
        return self.path / "managers.lock"

    @property
    def identity(self) -> Path:
        return self.path / "pool.json"

    @property
    def control(self) -> Path:
        return socket_path(self.path, "control.sock")

    @property
    def scoreboard(self) -> Path:
        return self.path / "scoreboard-1"  # the number changes with the layout of a row

    def slots(self, group: str) -> Path:
        return self.path / f"slots-{digest(group)}"

    @property
    def quarantine(self) -> Path:
        return self.path / "quarantine.lock"

    def job_id(self, row: int) -> Path:
        return self.path / f"job-id-{row}"

    def scratch(self, row: int) -> Path:
        return self.path / f"scratch-{row}"

    def overlapping(self, row: int) -> Path:
        return self.path / f"overlapping-{row}"

    def figures(self, generation: int, row: int) -> Path:
        return self.path / f"figures-{generation}-{row}"

    def all_figures(self, generation: int | str = "[0-9]*") -> list[Path]:
        return list(self.path.glob(f"figures-{generation}-[0-9]*"))

    @staticmethod
    def generation_of(figures: Path) -> int:
        return int(figures.name.split("-")[1])

    @property
    def total_figures(self) -> Path:
        return self.path / "figures-total"

    def stack(self, row: int) -> Path:
        return self.path / f"stack-{row}"

    @property
    def metrics_lock(self) -> Path:
        return self.path / "metrics.lock"

    def sidecar_lock(self, name: str) -> Path:
        return self.path / f"sidecar-{digest(name)}"

    def map_shared(self, name: str, size: int) -> mmap.mmap:
        """Memory that an engine's processes share. Another size is another file."""
        path = self.path / f"shared-{digest(f'{name} {size}')}"
        with open(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600), "r+b") as file:
            # Written, not sparse: on a full disk that is an error here, and no SIGBUS later.
            file.write(bytes(max(size - file.seek(0, os.SEEK_END), 0)))
            file.flush()
            return mmap.mmap(file.fileno(), size)

    def note(self, generation: int, kind: str, topic: str) -> Path:
        return self.path / f"note-{generation}-{kind}-{digest(topic)}"

    def notes(self, generation: int | str = "[0-9]*", kind: str = "*") -> list[Path]:
        return list(self.path.glob(f"note-{generation}-{kind}-" + "[0-9a-f]" * 12))

    def files(self) -> list[Path]:
        """All that the pool put here. The directory may be shared with other things."""
        kinds = ("slots-", "sidecar-", "shared-")
        named = [path for kind in kinds for path in self.path.glob(kind + "[0-9a-f]" * 12)]
        return [
            self.identity,
            self.control,
            self.scoreboard,
            self.quarantine,
            *named,
            *self.path.glob("stack-[0-9]*"),
            *self.path.glob("job-id-[0-9]*"),
            *self.path.glob("overlapping-[0-9]*"),
            *self.all_figures(),
            self.total_figures,
            *self.notes(),
            *self.path.glob("*_pool-[0-9]*.db"),  # the app's metrics
            self.metrics_lock,
            self.managers,
        ]
