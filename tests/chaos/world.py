"""Two hosts and their Redis, restarted when they end as an init system would restart them."""

import json
import os
import time
from pathlib import Path

import jobpool
from chaos.plan import COUNTS, POOLS, QUEUES, RECOVER_AFTER, SHUTDOWN_TIMEOUT
from support import RedisServer, Site
from support.site import title

DURABLE = ("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-min-size", "8mb")
SETTINGS = {
    "app": "chaos.app",
    "run_dir": "run",
    "recover_after": RECOVER_AFTER,
    "shutdown_timeout": SHUTDOWN_TIMEOUT,
    "groups": {"forked": {"fork_per_job": True}, "solo": {"max_jobs": 500}},
}


class Host:
    def __init__(self, path, server, env):
        self.name, self.site = path.name, Site(path, server)
        self.site.config(json.dumps(COUNTS | {"settings": SETTINGS}))
        self.site.env |= env
        self.manager = None
        self.due_status = None  # how the manager should end, once a fault has doomed it
        self.surprises = []

    def tend(self):
        if self.manager and (status := self.manager.process.poll()) is not None:
            if status != self.due_status:
                self.surprises.append(f"a manager of {self.name} ended with status {status}")
            self.manager = self.due_status = None
        self.manager = self.manager or self.site.spawn("--pidfile", self.site.pidfile)

    def titled(self, start):
        return [process for process in self.site.processes() if title(process).startswith(start)]

    @property
    def serving(self):
        return self.due_status is None and self.site.pid() == self.manager.pid


class World:
    def __init__(self, path, *, recovery):
        self.server = RedisServer(path / "redis", *DURABLE)
        self.redis = self.server.client
        self.redis_back_at = 0.0  # None while it is up
        self.journal = path / "journal"
        self.journal.touch()
        folders = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        env = {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
        env |= {} if recovery else {"CHAOS_WITHOUT_RECOVERY": "1"}
        self.hosts = [Host(path / name, self.server, env) for name in POOLS]
        self._job = jobpool.App(self.server.url, "resque").named("numbered")
        self._unsent = []

    @property
    def redis_is_up(self):
        return self.redis_back_at is None

    def tend(self):
        if not self.redis_is_up and time.monotonic() >= self.redis_back_at:
            self.server.start()
            self.redis_back_at = None
        for host in self.hosts:
            host.tend()
        self.enqueue([])

    def enqueue(self, jobs):
        """Never during an outage, so that each job is known to have been accepted just once."""
        self._unsent += jobs
        if self.redis_is_up and self._unsent:
            for queue in QUEUES:
                calls = ((job.number, job.seconds) for job in self._unsent if job.queue == queue)
                self._job.options(queue=queue).enqueue_many(calls)
            self._unsent = []

    def backlog(self):
        if not self.redis_is_up:
            return len(self._unsent)
        return sum(self.redis.llen(f"resque:queue:{queue}") for queue in QUEUES)

    def is_at_rest(self):
        """Both pools are whole, no job waits or is held, and Redis lists no dead worker."""
        return (
            self.redis_is_up
            and all(host.serving for host in self.hosts)
            and not self.redis.eval(
                "return #redis.call('KEYS', 'resque:queue:*') + #redis.call('KEYS', '*:held:*')", 0
            )
            and self.redis.scard("resque:workers") == len(POOLS) * sum(COUNTS.values())
            and len(self.processes()) == len(POOLS) * (2 + sum(COUNTS.values()))
        )

    def processes(self):
        return [process for host in self.hosts for process in host.site.processes()]

    def close(self):
        for host in self.hosts:
            host.site.close()
        self.server.stop()
