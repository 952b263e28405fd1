"""Removing the entries of our hashes that nothing else would ever remove."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice

from jobpool.queue import scripts
from jobpool.queue.client import Client
from jobpool.queue.connection import pairs
from jobpool.queue.orphans import PAGE, Entry, OrphanSearch

FORGET_SCHEDULE_AFTER = 400 * 86400


class Cleanup:
    def __init__(self, client: Client) -> None:
        self.client, self._own = client, f"{client.prefix}jobpool:"
        self._orphans = OrphanSearch(client)

    def free_orphaned_ids(self) -> int:
        """Free ids whose job is nowhere, unless they have been taken anew meanwhile."""
        return self._strike("unique", self._orphans.find())

    def forget_schedules(self, in_use: Collection[str]) -> None:
        """Only after more than a year, since another app in this namespace may have them."""
        limit = (self.client.now() - FORGET_SCHEDULE_AFTER) * 1e6
        unused = (entry for entry in self._entries("cron") if entry[0].decode() not in in_use)
        self._strike("cron", [entry for entry in unused if int(entry[1]) < limit])
        for name in ("cron_pools", "cron_retired"):
            if entries := list(self._entries(name)):
                known = dict(self._entries("cron"))
                self._strike(name, [entry for entry in entries if entry[0] not in known])

    def forget_deleted_queues(self) -> None:
        client = self.client
        known = set(client.call("SMEMBERS", f"{client.prefix}queues"))
        unknown = (entry for entry in self._entries("taken") if entry[0] not in known)
        self._strike("taken", [entry for entry in unknown if not self._has_jobs(entry[0])])

    def _has_jobs(self, queue: bytes) -> bool:
        key = f"{self.client.prefix}queue:".encode() + queue
        return bool(self.client.call("TYPE", key) == b"list")

    def _entries(self, name: str) -> Iterator[Entry]:
        return pairs(self.client.call("HGETALL", self._own + name))

    def _strike(self, name: str, entries: Iterable[Entry]) -> int:
        flat, struck = chain.from_iterable(entries), 0
        while page := list(islice(flat, 2 * PAGE)):
            struck += self.client.run(scripts.HDEL_IF_EQUAL, name, *page)
        return struck
