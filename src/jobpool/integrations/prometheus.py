"""prometheus_client: the app's metrics from all processes, for the pool's /metrics.

Values are copied into files in the format of the client's multiprocess mode. That mode names files
by process id, so they pile up. Here a process locks the lowest free number, and counts on in the
files that the number's last holder has left.
"""

import contextlib
import gc
import itertools
import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from jobpool.config import ConfigError
from jobpool.pool.locks import LockFile
from jobpool.pool.run_dir import RunDir

SERVER_MODULE = "prometheus_client.exposition"
REFUSAL = (
    "the app calls prometheus_client.start_http_server() at import. That server would keep its "
    "port from the next release, so no swap could succeed. Remove the call, and set `http: PORT` "
    "under `settings:`; the pool's /metrics then has the app's, summed over workers, with or "
    "without PROMETHEUS_MULTIPROC_DIR"
)
# Gauges that describe a process, and so do not pass to the next holder of its number.
PER_PROCESS = ("gauge_all", "gauge_live")

run_dir: RunDir | None = None  # set before the app is imported, if the pool serves /metrics
_files: "MetricFiles | None" = None


class MetricFiles:
    """The folder of metric files, and this process's own among them."""

    def __init__(self, folder: RunDir) -> None:
        self._folder, self._numbers = folder.path, LockFile(folder.metrics_lock)
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._number: int | None = None
        self._open: dict[str, Any] = {}
        self._lock = threading.RLock()

    def write(self, kind: str, key: str, value: float, *, add: bool, at: float = 0) -> None:
        with self._lock, contextlib.suppress(OSError):  # a full disk must fail no job
            file = self._open.get(kind) or self._open_file(kind)
            file.write_value(key, file.read_value(key)[0] + value if add else value, at)

    def merge(self) -> Iterable[Any]:
        collector = import_module("prometheus_client.multiprocess").MultiProcessCollector
        kinds = ("counter", "gauge", "histogram", "summary")
        paths = [path for kind in kinds for path in self._folder.glob(f"{kind}_*.db")]
        return list(collector.merge([str(path) for path in paths if not self._is_stale(path)]))

    def _is_stale(self, path: Path) -> bool:
        number = path.stem.partition("_pool-")[2]
        is_live_gauge = path.name.startswith("gauge_live") and number.isdigit()
        return is_live_gauge and self._numbers.holder(int(number)) is None

    def _open_file(self, kind: str) -> Any:
        mapped = import_module("prometheus_client.mmap_dict").MmapedDict
        if self._number is None:
            self._number = next(filter(self._numbers.take, itertools.count()))
            for path in self._folder.glob(f"gauge_*_pool-{self._number}.db"):
                if path.name.startswith(PER_PROCESS):
                    mapped(fresh := f"{path}.new").close()
                    os.replace(fresh, path)  # a scrape may be about to read it
        self._open[kind] = mapped(f"{self._folder}/{kind}_pool-{self._number}.db")
        return self._open[kind]


def share_metrics() -> None:
    """Have all metrics write to the files, also those made already. Call it before `gc.freeze`."""
    global _files
    if not run_dir:
        return
    in_use = "prometheus_client" in sys.modules  # else a job may yet import it
    values: Any = import_module("prometheus_client.values")
    metrics = import_module("prometheus_client.metrics")
    theirs = values.ValueClass._multiprocess and os.environ.get("PROMETHEUS_MULTIPROC_DIR")
    _files = MetricFiles(RunDir(Path(theirs).absolute()) if theirs else run_dir)
    values.ValueClass = _value_class(_files)
    kinds = (metrics.Counter, metrics.Gauge, metrics.Histogram, metrics.Summary)
    for metric in gc.get_objects() if in_use else ():
        if issubclass(type(metric), kinds) and metric._is_observable():
            before = [value.get() for value in _values_of(metric)]
            metric._metric_init()
            for value, amount in zip(_values_of(metric), before, strict=True):
                if amount and not theirs:  # whose own files have it
                    value.inc(amount)


def collect() -> Iterable[Any]:
    return _files.merge() if _files else ()


@contextlib.contextmanager
def refusing_own_server() -> Iterator[None]:
    """Surround the app's import."""
    try:
        yield
    except OSError as error:  # the running release has the port
        frames = traceback.walk_tb(error.__traceback__)
        if any(frame.f_code.co_name == "start_wsgi_server" for frame, _ in frames):
            raise ConfigError(REFUSAL) from None
        raise
    for thread in threading.enumerate():
        server = getattr(getattr(thread, "_target", None), "__self__", None)
        if type(server).__module__ == SERVER_MODULE:
            raise ConfigError(REFUSAL)


def _values_of(metric: Any) -> list[Any]:
    single = [getattr(metric, name, None) for name in ("_value", "_count", "_sum")]
    return [*filter(None, single), *getattr(metric, "_buckets", ())]


def _value_class(files: MetricFiles) -> type:
    in_memory: Any = import_module("prometheus_client.values").MutexValue
    mmap_key = import_module("prometheus_client.mmap_dict").mmap_key

    class SharedValue(in_memory):  # type: ignore[misc]
        """A value that reads as ever within its process, as for a push to a gateway."""

        def __init__(self, typ: str, *names: Any, multiprocess_mode: str = "") -> None:
            super().__init__(typ, *names)
            self._kind = f"gauge_{multiprocess_mode}" if typ == "gauge" else typ
            self._key = mmap_key(*names)
            if typ != "gauge":
                self.inc(0)  # so that its series begins at zero

        def inc(self, amount: float) -> None:
            super().inc(amount)
            files.write(self._kind, self._key, amount, add=True)

        def set(self, value: float, timestamp: float | None = None) -> None:
            super().set(value)
            if self._kind != "counter":  # whose `reset` must not lower the sum
                files.write(self._kind, self._key, value, add=False, at=timestamp or 0)

    return SharedValue
