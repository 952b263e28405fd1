"""RQ as an engine."""

import threading
from collections.abc import Mapping

from jobpool.config import Config, GroupSettings, QueueList
from jobpool.config.errors import located
from jobpool.engines.rq.claims import QueueCounts
from jobpool.engines.rq.fetcher import Fetcher
from jobpool.engines.rq.heartbeat import RqHousekeeping
from jobpool.engines.rq.hooks import install_hooks
from jobpool.engines.rq.location import url_of
from jobpool.engines.rq.no_horse import replace_horse
from jobpool.engines.rq.server import Server
from jobpool.engines.rq.worker_factory import DjangoWorkerFactory, WorkerFactory
from jobpool.pool.engine import Context, Engine, Housekeeping, Worker
from jobpool.queue import pauses
from jobpool.queue.client import Client
from jobpool.queue.compat import fullness
from jobpool.store import Pause, QueueStats, Stats


class RqEngine(Engine):
    """Runs RQ's own worker, with the pool's hooks in front of it."""

    def __init__(
        self, name: str, config: Config, pool_redis: str | None, home: Client | None
    ) -> None:
        self._home = home
        self.name, self._pool_redis, self._mine = name, pool_redis, threading.local()
        # Now, so that workers share what this imports, and a mistake stops the start.
        groups = [g for g in {**config.counts, **config.groups} if config.group(g).engine == name]
        for group in groups:
            with located(f"group {group}"):
                self._factory(config.group(group)).names(QueueList.parse(group))
        if not groups:  # a config loader or a reload will bring them
            self._factory(config.defaults)

    def work(self, worker: Worker) -> None:
        factory = self._factory(worker.settings)
        factory.prepare(worker.queue_list)
        factory.configure_logging()
        fetcher = Fetcher(worker, worker.connect(lambda: Server(factory, worker.queue_list)))
        pauses.try_copying_pauses(self._home, fetcher.claims.connection)
        rq_worker = install_hooks(fetcher)
        if not worker.may_fork:
            replace_horse(rq_worker)
        rq_worker.work(**factory.logging_options)
        if fetcher.error:  # RQ logs what breaks its loop, and then returns as if all were well
            raise fetcher.error

    def housekeeping(self, context: Context) -> Housekeeping:
        return RqHousekeeping(self.name, self._server, context)

    def stats(self, groups: Mapping[str, GroupSettings]) -> Stats:
        found: dict[tuple[str, str], QueueCounts] = {}
        stats, addresses, paused = Stats(), set(), set[str]()
        for server in map(self._server, groups, groups.values()):
            claims, served = server.claims, server.queue_names()
            known = {*served, *claims.known_queues()}
            fresh = [name for name in known if (name, claims.address) not in found]
            found |= {(name, claims.address): each for name, each in claims.counts(fresh).items()}
            if server.factory.options.scheduler:
                overdue = [found[name, claims.address].overdue for name in served]
                stats.overdue = max([stats.overdue, *overdue])
            if claims.address not in addresses:
                addresses.add(claims.address)
                stats.urls.append(url_of(server.apps_client.connection_pool))
                stats.namespace = claims.connection.keys.prefix.removesuffix(":")
                stats.full = stats.full or fullness(claims.connection)
                if claims.is_suspended():
                    stats.pauses.append(Pause("`rq suspend`", "`rq resume`", known))
                paused.update(pauses.read_pauses(claims.connection))
        stats.pauses += pauses.described(paused)
        for (name, _), counts in sorted(found.items()):
            stats.queues.append(QueueStats(name, counts.waiting, counts.oldest))
            stats.delayed += counts.scheduled
            stats.failed += counts.failed
        return stats

    def _factory(self, settings: GroupSettings) -> WorkerFactory:
        kind = DjangoWorkerFactory if self.name == "django-rq" else WorkerFactory
        return kind(settings, self._pool_redis)

    def _server(self, group: str, settings: GroupSettings) -> Server:
        """A group's server, outside its workers. Each thread has its own."""
        servers: dict[str, tuple[object, Server]] = vars(self._mine)
        if group not in servers or servers[group][0] != settings.rq:
            # Only the options: the group's other settings may by now be another engine's.
            factory = self._factory(GroupSettings(rq=settings.rq))
            servers[group] = settings.rq, Server(factory, QueueList.parse(group))
        return servers[group][1]
