"""Two hosts, their Redis, and the producer."""

import gc
import re
from collections import defaultdict

import jobpool
from chaos.engines import ENGINES
from chaos.host import Host
from chaos.kinds import all_kinds
from chaos.kinds.celery import celery_app
from chaos.plan import POOLS
from chaos.redis_servers import RedisServers
from support import RedisServer


class World:
    def __init__(self, path, *, recovery):
        self.servers = RedisServers(path)
        self.journal = path / "journal"
        self.journal.touch()
        env = {} if recovery else {"CHAOS_WITHOUT_RECOVERY": "1"}
        (path / "sent").mkdir()
        self._results = RedisServer(path / "results").start()
        self._celery = celery_app(self.servers.sentinel.port, self._results.url)
        env |= {
            "CHAOS_SENTINEL": str(self.servers.sentinel.port),
            "CHAOS_RESULTS": self._results.url,
        }
        self.hosts = [Host(path / name, self.servers, env) for name in POOLS]
        self.producer = jobpool.App(self.servers.url, "resque")
        self.kinds = {kind.name: kind for kind in all_kinds(self.producer, self._celery)}
        self.accepted = {}
        self._unsent = defaultdict(list)

    def tend(self):
        self.servers.tend()
        for host in self.hosts:
            host.tend()
        self.enqueue([])

    def enqueue(self, jobs):
        """Never during an outage, so that each job is known to have been accepted just once."""
        for job in jobs:
            self._unsent[self.kinds[job.kind], job.queue].append(job)
        while self.servers.is_up and self._unsent:
            (kind, queue), unsent = self._unsent.popitem()
            for job in kind.enqueue(self.servers.client, queue, unsent):
                self.accepted[job.number] = kind

    def backlog(self):
        if not self.servers.is_up:
            return sum(map(len, self._unsent.values()))
        return sum(engine.backlog(self.servers.client) for engine in ENGINES)

    def is_whole(self):
        return self.servers.is_up and all(host.is_whole() for host in self.hosts)

    def is_at_rest(self):
        parts = (*self.kinds.values(), *ENGINES)
        return self.is_whole() and all(part.is_at_rest(self.servers.client) for part in parts)

    def processes(self):
        return [process for host in self.hosts for process in host.site.processes()]

    def collect(self):
        """Returns the failed jobs, and the keys that nothing accounts for."""
        redis, failures = self.servers.client, []
        keys = {key.decode() for key in redis.scan_iter(count=1000)}
        for kind in self.kinds.values():
            keys.difference_update(kind.collect(redis))
        for engine in ENGINES:
            keys = {key for key in keys if not re.fullmatch(engine.lasting_keys, key)}
            for failure in engine.failures(redis):
                failures.append(failure)
                keys.difference_update(engine.keys_of_failure(failure))
        return failures, sorted(keys)

    def close(self):
        for host in self.hosts:
            host.site.close()
        for pending in self._celery.backend._pending_results:
            pending.clear()
        gc.collect()  # now, for Celery's results speak to their store as they go
        self._celery.close()
        self._results.stop()
        self.servers.close()
