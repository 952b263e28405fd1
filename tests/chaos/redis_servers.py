"""A master, its replica and a Sentinel, with at most one outage at a time."""

import contextlib
import time

import redis
from servers.rigs import Sentinel

from support import RedisServer, until

OPTIONS = (
    *("--appendonly", "yes", "--appendfsync", "always", "--auto-aof-rewrite-min-size", "8mb"),
    *("--repl-diskless-sync-delay", "0"),
)
# The Sentinel must leave a stalled or restarting master in place, or writes would be lost.
SENTINEL = """
sentinel monitor main 127.0.0.1 {port} 1
sentinel down-after-milliseconds main 3600000
sentinel failover-timeout main 10000
"""
NOT_YET = object()


class RedisServers:
    def __init__(self, path):
        self.master, self.replica = (RedisServer(path / name) for name in ("redis-a", "redis-b"))
        self.sentinel = Sentinel(path / "sentinel", self.master.port, None, password=None)
        (path / "sentinel/sentinel.conf").write_text(SENTINEL.format(port=self.master.port))
        self.url = f"redis+sentinel://127.0.0.1:{self.sentinel.port}/main/0"
        self._outage = None

    @property
    def client(self):
        return self.master.client

    @property
    def is_up(self):
        return self._outage is None

    def start(self):
        self.start_master()
        self._start_replica()
        until(lambda: self.client.info("replication")["connected_slaves"])
        self.sentinel.start()  # now, or it would learn of the replica only 10 s later

    def start_master(self):
        self.master.options = OPTIONS
        self.master.start()

    def outage(self, fault, seconds, repair):
        """Has `tend` call `repair` after `seconds`, and again for as long as it returns NOT_YET."""
        self._outage = fault, time.monotonic() + seconds, repair
        return fault

    def tend(self):
        if self._outage:
            fault, due, repair = self._outage
            if time.monotonic() >= due and repair() is not NOT_YET:
                self._outage = None
                fault.end()

    def replica_is_ready(self):
        """It follows the master, and has written its copy to disk, as a later restart needs."""
        info = self.replica.client.info()
        return (
            info["master_link_status"] == "up"
            and info["master_replid"] == self.client.info("replication")["master_replid"]
            and not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])
            and self.sentinel.client.sentinel_slaves("main")
        )

    def kill_master_once_replicated(self):
        """Writes are held back meanwhile, so the replica has all that was ever acknowledged."""
        self.client.execute_command("CLIENT PAUSE", 600_000, "WRITE")
        offset = self.client.info("replication")["master_repl_offset"]
        until(lambda: self.replica.client.info("replication")["slave_repl_offset"] >= offset)
        self.master.stop()

    def promote_replica(self):
        """Has the Sentinel fail over. The old master then comes back as the replica."""
        if self.sentinel.client.sentinel_masters()["main"]["port"] != self.replica.port:
            with contextlib.suppress(redis.ResponseError):  # it is under way, or cannot start yet
                self.sentinel.client.execute_command("SENTINEL", "FAILOVER", "main")
            return NOT_YET
        self.master, self.replica = self.replica, self.master
        return self._start_replica()

    def close(self):
        for server in (self.sentinel, self.master, self.replica):
            server.stop()

    def _start_replica(self):
        self.replica.options = (*OPTIONS, "--replicaof", "127.0.0.1", str(self.master.port))
        self.replica.start()
