"""RQ, fitted to the pool's protocol."""

from jobpool.config import Config, GroupSettings, QueueList
from jobpool.config.errors import located
from jobpool.engines.rq.fetcher import Fetcher
from jobpool.engines.rq.heartbeat import RqHousekeeping
from jobpool.engines.rq.hooks import harness
from jobpool.engines.rq.server import Server
from jobpool.engines.rq.worker_factory import DjangoWorkerFactory, WorkerFactory
from jobpool.pool.engine import Engine, Housekeeping
from jobpool.pool.housekeeper.context import Context
from jobpool.pool.worker.worker import Worker


class RqEngine(Engine):
    def __init__(self, name: str, config: Config, pool_redis: str | None) -> None:
        self.name, self._pool_redis = name, pool_redis
        # Now, so that workers share what this imports, and a mistake stops the start.
        groups = [g for g in {**config.counts, **config.groups} if config.group(g).engine == name]
        for group in groups:
            with located(f"group {group}"):
                self.factory(config.group(group)).names(QueueList.parse(group))
        if not groups:  # a config loader or a reload will bring them
            self.factory(config.defaults)

    def factory(self, settings: GroupSettings) -> WorkerFactory:
        return (DjangoWorkerFactory if self.name == "django-rq" else WorkerFactory)(
            settings, self._pool_redis
        )

    def work(self, worker: Worker) -> None:
        factory = self.factory(worker.settings)
        factory.configure_logging()
        server = worker.reach(lambda: Server(factory, worker.queue_list))
        fetcher = Fetcher(worker, server)
        harness(fetcher).work(**factory.logging_options)
        if fetcher.error:
            raise fetcher.error  # RQ logs what breaks its loop, and then returns as if all were well

    def housekeeping(self, context: Context) -> Housekeeping:
        return RqHousekeeping(self.name, self.factory, context)
