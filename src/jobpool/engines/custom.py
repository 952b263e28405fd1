"""`engine: module:function`: any loop, under the pool."""

import asyncio
import inspect
import pkgutil
import time

from jobpool.config import ConfigError
from jobpool.pool.engine import Engine
from jobpool.pool.worker.worker import Worker


class CustomEngine(Engine):
    def __init__(self, target: str) -> None:
        self.target = target
        try:
            self.function = pkgutil.resolve_name(target)
        except (AttributeError, ModuleNotFoundError, ValueError) as error:
            raise ConfigError(f"engine {target}: {error}") from None
        try:
            inspect.signature(self.function).bind("worker")
        except TypeError:
            raise ConfigError(f"engine {target} must be a function of one worker") from None

    def work(self, worker: Worker) -> None:
        if inspect.iscoroutine(loop := self.function(worker)):
            asyncio.run(loop)
        if not worker.row.ready_at and not worker.stopping:
            raise ConfigError(f"engine {self.target} returned without calling worker.ready()")
        while worker.burst and worker.proceed():
            worker.drained(time.monotonic())  # in a burst, returning says that the work is done
            worker.wait(0.02)
