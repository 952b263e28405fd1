"""The housekeeper's poll of very many queues, for jobs whose producers note no arrival."""

import time
from collections.abc import Sequence

from jobpool.config import QueueList
from jobpool.engines.idle import POLL
from jobpool.pool.engine import Context, PeriodicTask
from jobpool.queue.admin import Admin
from jobpool.queue.connection import Connection, pack
from jobpool.queue.format import format_of
from jobpool.queue.keys import SUFFIX
from jobpool.queue.listed import MANY, ListedQueues

PAGE, LISTS_A_SECOND = 1000, 10_000
COUNT_EVERY = 0.5  # while they are few


class QueuePoll:
    """Goes through the lists at a fixed pace, so that more of them take longer and cost no more."""

    def __init__(
        self, admin: Admin, context: Context, engine: str, suffixes: Sequence[str] = ("",)
    ) -> None:
        self._admin, self._client, self._context = admin, admin.client, context
        self._engine, self._format = engine, format_of(admin.client.keys)
        self._listed = ListedQueues(self._client.call, self._client.keys)
        self._suffixes, self._groups = suffixes, list[QueueList]()
        self._pages: list[tuple[list[str], bytes]] = []  # names, and an EXISTS of their keys

    def task(self) -> PeriodicTask:
        return PeriodicTask("polling the queues", self._round)

    def _round(self) -> None:
        groups = [*map(QueueList.parse, self._context.state.groups(self._engine))]
        if not any(group.has_globs for group in groups):
            self._admin.is_polled, state = False, self._context.state
            self._context.wait_for(lambda latest: latest != state)
            return
        self._follow(groups)
        self._admin.is_polled = bool(self._pages)
        if not self._pages:
            time.sleep(COUNT_EVERY)
        elif self._admin.has_parked_jobs.is_set():  # Redis's clock may have hidden an arrival
            self._announce(sorted({backlog.queue for backlog in self._admin.limits.backlogs()}))
        for names, exists in self._pages:
            if self._client.borrow(Connection.call_packed, exists):
                self._announce(names)
            time.sleep(max(len(names) / LISTS_A_SECOND, POLL / len(self._pages)))

    def _follow(self, groups: list[QueueList]) -> None:
        if not self._listed.refresh() and groups == self._groups:
            return
        self._groups, listed, keys = groups, self._listed.names, self._client.keys
        known = [name for name in listed if SUFFIX not in name]
        served = {q + end for g in groups for q in g.expand(known) for end in self._suffixes}
        # Remote control may give a Celery worker a few more. The others are polled for the stats.
        is_needed = len(listed) > MANY and len(served) > MANY * 3 // 4
        self._pages = [
            (page, pack(("EXISTS", *(self._format.queue_key(keys, name) for name in page))))
            for page in _pages([*listed | served] if is_needed else [])
        ]

    def _announce(self, names: Sequence[str]) -> None:
        for page in _pages(names):
            self._client.run(self._format.find_arrivals, *page)


def _pages(names: Sequence[str]) -> list[list[str]]:
    return [list(names[start : start + PAGE]) for start in range(0, len(names), PAGE)]
