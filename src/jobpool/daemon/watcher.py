"""`--dev`: a task of the housekeeper that swaps when a source file or the config is saved."""

import contextlib
import os
import time
import traceback
from importlib.util import cache_from_source
from pathlib import Path

import watchfiles

from jobpool.daemon.app_code import own_modules
from jobpool.pool import control
from jobpool.pool.control import Refused
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.pool.log import log


class Watcher:
    """Watches the working directory, the config, and the folders of the app's other modules."""

    def __init__(self, context: Context, control_socket: Path, loaded_at: float) -> None:
        self._context, self._control_socket, self._seen_until = context, control_socket, loaded_at
        files = [context.state.config.path, *(loader.path for _, loader in own_modules())]
        self._loaded = {os.path.realpath(file) for file in files if file}
        self._python_files = watchfiles.PythonFilter()

    def task(self) -> PeriodicTask:
        return PeriodicTask("watching the source files", self._watch)

    def _watch(self) -> None:
        self._context.wait_for(lambda state: state.serving)
        folders = {Path.cwd(), *(Path(path).parent for path in self._loaded)}
        tops = [each for each in folders if each.exists() and folders.isdisjoint(each.parents)]
        batches = watchfiles.watch(
            *tops,
            watch_filter=self._matters,
            rust_timeout=250,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        with contextlib.closing(batches):
            for number, changes in enumerate(batches):
                if not self._context.state.serving:
                    return
                saved = {path for _, path in changes} | (set() if number else self._missed())
                if saved:
                    self._swap(sorted(saved))

    def _matters(self, change: watchfiles.Change, path: str) -> bool:
        if path in self._loaded:
            return True
        is_editors = os.path.basename(path).startswith(".")
        return self._python_files(change, path) and not is_editors and "/site-packages/" not in path

    def _missed(self) -> set[str]:
        """What was saved while the app was loading, before there was a watch."""
        since, self._seen_until = self._seen_until, time.time()
        existing = filter(os.path.exists, self._loaded)
        return {path for path in existing if since < os.path.getmtime(path) <= self._seen_until}

    def _swap(self, saved: list[str]) -> None:
        log.info("%s changed", ", ".join(map(os.path.relpath, saved)))
        sources = [path for path in saved if path.endswith(".py")]
        for path in sources:
            # Python takes a file of the same size, saved in the same second, for unchanged.
            Path(cache_from_source(path)).unlink(missing_ok=True)
        try:
            for path in sources:
                _check_syntax(path)
            control.ask(self._control_socket, "swap", None)
        except Refused as error:
            if self._context.state.serving:
                log.error("the pool goes on with the code that it has: %s", error)


def _check_syntax(path: str) -> None:
    """A swap would miss an error in a module that only a job imports, as is usual under RQ."""
    try:
        compile(Path(path).read_bytes(), path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise Refused(" ".join("".join(traceback.format_exception_only(error)).split())) from None
    except OSError:  # it was deleted
        pass
