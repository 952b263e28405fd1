"""A reload: a new set of workers gets ready, and only then replaces the one at work."""

from collections.abc import Callable

from jobpool.config import Config, ConfigError
from jobpool.pool.control import Refused
from jobpool.pool.log import log
from jobpool.pool.manager.events import Request
from jobpool.pool.manager.worker_set import WorkerSet


class Reload:
    """The reload under way, if any, and the requests that wait for its outcome."""

    def __init__(self, read_config: Callable[[], Config]) -> None:
        self._read_config = read_config
        self._requests: list[Request] = []
        self.new: WorkerSet | None = None

    def begin(self, old: WorkerSet, request: Request | None, *, needs_counts: bool) -> bool:
        """A good config supersedes a reload that is under way. A bad one leaves it alone."""
        requests = [request] if request else []
        try:
            config = self._read_config()
            if changed := old.config.needs_swap(config):
                raise ConfigError(f"a reload cannot change {', '.join(changed)}; use jobpool swap")
            if needs_counts:
                config.require_workers()
        except ConfigError as error:
            _refuse(requests, Refused(str(error), status=2))
            return False
        log.info("reloading %s", config.path or "the config")
        if self.new:
            self.new.dismiss()
        self.new = WorkerSet(old.workers, config, released=False)
        self._requests += requests
        return True

    def is_ready(self, old: WorkerSet) -> bool:
        """A group that cannot start under the old config either is not the new one's fault."""
        ready = old.ready_counts()
        try:
            return bool(
                self.new and self.new.is_ready([g for g in old.boot_failures if not ready[g]])
            )
        except Refused as error:
            self.cancel(error)
            return False

    def finish(self, summary: str) -> None:
        log.info("reloaded: %s", summary)
        for request in self._requests:
            request.answer(summary=summary)
        self.new, self._requests = None, []

    def cancel(self, error: Refused) -> None:
        if self.new:
            self.new.dismiss()
            _refuse(self._requests, error)
            self.new, self._requests = None, []


def _refuse(requests: list[Request], error: Refused) -> None:
    log.error("the reload was refused, and the pool goes on as it was: %s", error)
    for request in requests:
        request.refuse(error)
